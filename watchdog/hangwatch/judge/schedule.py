"""What to look at next, cheapest first: counters, Python stacks, then looks that pause."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from hangwatch.judge import pauses
from hangwatch.judge.job.view import JobView
from hangwatch.judge.progress.activity import LIGHT, Activity
from hangwatch.judge.progress.meter import MAX_LOOKED_AT, Meter, Progress
from hangwatch.judge.progress.standards import Place
from hangwatch.judge.records import NEVER, ProcessHistory, ThreadHistory, alike_key
from hangwatch.judge.waits import threads
from hangwatch.judge.waits.classify import could_be_native_wait, may_be_sampled
from hangwatch.judge.waits.timeouts import POLLING_SECONDS
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.libraries.rules import Effect, Kind, Program
from hangwatch.linux.model import Manner
from hangwatch.observe.model import Request

QUIET_SECONDS = 1.5
MAX_TRACES = 8
MAX_SAMPLED = 128
# Light activity in a process that cannot be read is traced after each such share of the timeout.
TRACE_SHARE = 0.25
_INCONCLUSIVE = LIGHT | {Activity.FIRST_LOOK}
_TRACED_SECONDS = POLLING_SECONDS * 1.2
_MAX_CALLS = 512
_MAX_PROGRAMS = 16
_FEW_STACKS = 4

Threads = Iterable[tuple[ProcessHistory, ThreadHistory]]
Stops = dict[tuple[int, int], Manner]


def _stoppable(wanted: Threads, limit: int, *, has_timed_out: bool) -> Stops:
    manners = (
        (
            (process.pid, thread.sample.tid),
            pauses.manner(process, thread, has_timed_out=has_timed_out),
        )
        for process, thread in wanted
    )
    return dict(islice(((key, manner) for key, manner in manners if manner), limit))


def stack_interval(stall_timeout: float) -> float:
    return min(max(stall_timeout / 10, 1.0), 5.0)


@dataclass
class Wanted:
    stacks: set[int] = field(default_factory=set)
    native: set[int] = field(default_factory=set)
    samples: set[tuple[int, int]] = field(default_factory=set)
    traces: set[tuple[int, int]] = field(default_factory=set)
    calls: set[tuple[int, int]] = field(default_factory=set)
    manners: dict[int, Manner] = field(default_factory=dict)
    survey: set[int] = field(default_factory=set)
    absent_peers: set[int] = field(default_factory=set)

    def allow(self, stops: Stops) -> set[tuple[int, int]]:
        """Note how each may be stopped."""
        self.manners |= {tid: manner for (_, tid), manner in stops.items() if manner != "carefully"}
        return set(stops)

    def request(self) -> Request:
        return Request(
            stacks=tuple(sorted(self.stacks)),
            native=tuple(sorted(self.native)),
            samples=tuple(sorted(self.samples)),
            traces=tuple(sorted(self.traces)),
            calls=tuple(sorted(self.calls)),
            manners=tuple(sorted(self.manners.items())),
            survey=tuple(sorted(self.survey)),
            absent_peers=tuple(sorted(self.absent_peers)),
        )


def is_stale(process: ProcessHistory, since: float) -> bool:
    return process.sample.python and process.looked_at < since and process.has_moved


def _is_asleep(process: ProcessHistory, since: float) -> bool:
    threads = (thread for thread in process.threads.values() if not thread.housekeeping)
    return all(thread.woke_at <= since for thread in threads)


def stacks_to_read(meter: Meter, progress: Progress, stall_timeout: float) -> set[int]:
    """Non-pausing stacks, where the counters leave doubt.

    Of many, the one whose state last showed progress goes first: it usually settles the matter.
    """
    wanted, sure = _in_doubt(meter, progress, stall_timeout), progress.sure
    is_recent = meter.now - sure.at <= 2 * stack_interval(stall_timeout)
    witness = sure.process if sure.thread and is_recent and len(wanted) > _FEW_STACKS else None
    return {witness.pid} if witness and witness.alive and is_stale(witness, meter.now) else wanted


def _in_doubt(meter: Meter, progress: Progress, stall_timeout: float) -> set[int]:
    now = meter.now
    if now - progress.sure.at < QUIET_SECONDS:
        return set()
    since = max(now - stack_interval(stall_timeout), progress.sure.at)
    live = meter.unit.live[:MAX_LOOKED_AT]
    if now - progress.at >= QUIET_SECONDS:
        # A sleeper's stack will be the same later, and most sleeps end before that.
        if now - progress.at < stack_interval(stall_timeout):
            live = [p for p in live if not _is_asleep(p, progress.at)]
        return {p.pid for p in live if is_stale(p, min(max(since, progress.at + 1e-3), now))}
    signs = {p: meter.by_process[p.pid] for p in live}
    active = [p for p, own in signs.items() if now - own.at < QUIET_SECONDS]
    working = [p for p in active if signs[p].sign.activity not in _INCONCLUSIVE]
    fresh = [p for p in working if not is_stale(p, since)]
    # One process that is really working settles it for the unit.
    if any(signs[p].doubted_at >= max(p.looked_at, since) for p in fresh):
        return set()
    if working and not fresh:
        return {working[0].pid}
    return {p.pid for p in live if is_stale(p, since)} if active else set()


def threads_to_sample(meter: Meter, since: float) -> set[tuple[int, int]]:
    """Those that may be spinning in a wait, and have not been seen to move after `since`.

    The group's ranks outside the job are among them, since their spinning would pass for work.
    """
    found = [
        (thread.sampled_at, not thread.frames, process.pid, thread.sample.tid)
        for process in meter.unit.live[:MAX_LOOKED_AT]
        if process.may_spin and not process.sample.traced and not meter.view.is_idle(process)
        if not process.sample.outside or process.pid in meter.view.group_of
        for thread in process.threads.values()
        if max(thread.still_since, thread.sampled_at) <= since and thread.sample.state in "RS"
        # A sleeper is where it was.
        if thread.woke_at > thread.sampled_at or thread.sampled is None
        if may_be_sampled(process, thread)
        if not (thread.sample.blocked and thread.sample.blocked.is_unseen)
    ]
    return {(pid, tid) for *_, pid, tid in sorted(found)[:MAX_SAMPLED]}


def _natives(view: JobView, processes: list[ProcessHistory], stall_timeout: float) -> set[int]:
    chosen: dict[object, int] = {}
    for process in processes:
        if view.now - process.native_at < stall_timeout or view.is_idle(process):
            continue
        for thread in threads.deciding_threads(view, process):
            # Its library is all that can be said of such a thread.
            is_unnamed = thread.is_in_native_code and not (thread.python_match or thread.native)
            if could_be_native_wait(process, thread) or (is_unnamed and not thread.sampled):
                chosen.setdefault(
                    alike_key(thread) if thread is process.main else process.pid, process.pid
                )
    return set(chosen.values())


def _is_told_natively(process: ProcessHistory) -> bool:
    """Whether its lines are native ones. Of a `sleep`, the shell that started it says more."""
    if not process.sample.python:
        return not (process.is_private or process.program is Program.NAP)
    calls = (thread.sample.blocked for thread in process.threads.values())
    return any(call and call.futex == "mutex" and call.owner for call in calls)


def _has_stale_lines(view: JobView, process: ProcessHistory, since: float) -> bool:
    is_new = view.now - process.first_seen < QUIET_SECONDS
    if process.native_at >= since or is_new or view.is_idle(process):
        return False
    threads = (thread for thread in process.threads.values() if not thread.housekeeping)
    return any(max(thread.woke_at, thread.first_seen) > process.native_at for thread in threads)


def _wakes_soon(view: JobView, process: ProcessHistory, thread: ThreadHistory) -> bool:
    """Whether a trace that starts now is likely to see the next turn of its loop."""
    blocked = thread.sample.blocked
    if blocked is None:
        return False
    if blocked.timeout is not None:
        slept = 0 if blocked.absolute else view.now - max(thread.woke_at, thread.first_seen)
        return blocked.timeout - slept <= _TRACED_SECONDS
    if blocked.call == "wait":
        naps = (c for c in view.history.children(process) if c.program is Program.NAP)
        return any(nap.main and _wakes_soon(view, nap, nap.main) for nap in naps)
    return False


def _is_worth_tracing(graph: UnitGraph, process: ProcessHistory, thread: ThreadHistory) -> bool:
    """For a Python thread. One that was found polling is traced again for the verdict, since it may
    have come to its next file. A server's requests are better seen in the client that waits."""
    view, is_start = graph.view, process in graph.start_processes
    blocked, rule = thread.sample.blocked, thread.python_match and thread.python_match.rule
    if (spin := thread.spin) and spin.is_confirmed and thread.is_busy(view.now):
        is_known = (wait := view.thread_wait(process, thread)) and wait.is_between_ranks
        return not (is_known or spin.effects.isdisjoint({Effect.ASKS, Effect.TAKES, Effect.PRINTS}))
    is_looping = thread.woke_at > (thread.loop.since - 1 if thread.loop else NEVER)
    if blocked is None or thread.native_match or could_be_native_wait(process, thread):
        return False
    is_fed = any(name.startswith("socket:") for name in blocked.reads)
    if is_fed and view.now - thread.woke_at < 2 * _TRACED_SECONDS:
        return not rule or rule.kind is Kind.EVENT_LOOP or (is_start and rule.kind is Kind.SOCKET)
    if blocked.call == "poll":
        is_plain = not rule or rule.kind is Kind.EVENT_LOOP
    else:
        is_plain = not rule or rule.kind in (Kind.POLL, Kind.LOCK_FILE, Kind.EVENT, Kind.QUEUE)
    return is_looping and is_plain and _wakes_soon(view, process, thread)


def _traces(graph: UnitGraph, processes: list[ProcessHistory], since: float) -> Threads:
    view = graph.view
    for process in processes:
        is_read = process.sample.python and not process.stack_error
        if not is_read or view.is_idle(process):
            continue
        candidates = threads.deciding_threads(view, process)
        if view.kind(process) in (Kind.EVENT, Kind.QUEUE):
            # Any thread that writes may be the one that it waits for, or only a logger.
            writers = (t for t in view.helpers(process) if Activity.WRITE in t.last)
            candidates += [t for t in writers if not t.traces or t.traces[-1].changed]
        for thread in candidates:
            # It takes two traces to tell what is new, and each puts the verdict off.
            is_due = thread.traced_at < since - (QUIET_SECONDS if len(thread.traces) > 1 else 0)
            if is_due and _is_worth_tracing(graph, process, thread):
                yield process, thread


def _with_unknown_calls(
    view: JobView, processes: Iterable[ProcessHistory], since: float
) -> Threads:
    """Sleepers whose call only a stop shows. One that has woken may be on another descriptor."""
    for process in processes:
        for thread in process.threads.values():
            blocked, was_stopped = thread.sample.blocked, thread.called_at != NEVER
            if blocked is None or thread.housekeeping or thread.sample.state != "S":
                continue
            if thread.stack and thread.stack.seen.transfer:
                continue  # Its frame says what a stop would.
            if blocked.is_unseen:
                is_due = thread.called_at < max(
                    since, min(thread.woke_at, view.now - QUIET_SECONDS)
                )
            else:
                may_differ = was_stopped and (thread.woke_at > thread.called_at or blocked.writes)
                is_due = bool(may_differ) and thread.called_at < since
            if is_due:
                yield process, thread


def trace_doubts(
    meter: Meter, graph: UnitGraph | None, timeout: float, wanted: Wanted, *, has_timed_out: bool
) -> None:
    """Ask whether light activity, where it is all that can be seen, only repeats itself."""
    view, found = meter.view, []
    since = view.now - max(timeout * TRACE_SHARE, QUIET_SECONDS)
    for process in meter.unit.live[:MAX_LOOKED_AT]:
        own, is_near = meter.by_process[process.pid], bool(graph and process.pid in graph.nodes)
        is_near |= meter.places.get(process.pid, Place.ASIDE) is not Place.ASIDE
        if not is_near or own.at == NEVER:
            continue
        for thread in process.threads.values():
            is_unread = not thread.has_state and (thread.stack or not process.sample.python)
            is_active = any(thread.last.get(kind, NEVER) > since - timeout for kind in LIGHT)
            is_due = (
                is_unread and is_active and thread.traced_at < since and not thread.housekeeping
            )
            if is_due and _wakes_soon(view, process, thread):
                found.append((process, thread))
    wanted.traces |= wanted.allow(_stoppable(found, MAX_TRACES, has_timed_out=has_timed_out))


def close_look(
    graph: UnitGraph, since: float, stall_timeout: float, wanted: Wanted, *, has_timed_out: bool
) -> bool:
    """Ask for what a verdict needs and has not been read since `since`. False if all is there."""
    view = graph.view
    involved = {p.pid: p for p in graph.unit.live[:MAX_LOOKED_AT]}
    nodes = [node for reading in graph.readings for node in reading.nodes.values()]
    involved |= {node.pid: node.process for node in nodes if node.process.alive}
    if stale := {pid for pid, process in involved.items() if is_stale(process, since)}:
        wanted.stacks |= stale
        return True
    unknown = _with_unknown_calls(view, involved.values(), since)
    if calls := _stoppable(unknown, _MAX_CALLS, has_timed_out=has_timed_out):
        wanted.calls |= wanted.allow(calls)
        return True
    # A bystander's wait decides nothing.
    ranks = [rank for group in graph.unit.groups for rank in group.live]
    deciding = {p.pid: p for p in (*ranks, *(node.process for node in nodes))}
    own = [p for p in deciding.values() if p.alive and (not p.sample.outside)]
    native = _natives(view, own, stall_timeout)
    ends = {node.pid for node in graph.end_nodes}
    telling = sorted(filter(_is_told_natively, own), key=lambda p: p.pid not in ends)
    native |= {p.pid for p in telling[:_MAX_PROGRAMS] if _has_stale_lines(view, p, since)}
    traces = wanted.allow(
        _stoppable(_traces(graph, own, since), MAX_TRACES, has_timed_out=has_timed_out)
    )
    survey = {pid for pid, process in involved.items() if process.surveyed_at < since}
    survey |= {pid for pid, _ in traces}
    wanted.native |= native
    wanted.traces |= traces
    wanted.survey |= survey
    if survey:
        wanted.absent_peers |= {g.live[0].pid for g in graph.unit.groups if g.missing}
    return bool(native or survey)
