"""What to look at next, cheapest first: counters, Python stacks, then looks that pause."""

from dataclasses import dataclass, field

from hangwatch.judge.job.view import JobView
from hangwatch.judge.progress.activity import Activity
from hangwatch.judge.progress.meter import MAX_LOOKED_AT, Meter, Progress
from hangwatch.judge.progress.noise import is_napping
from hangwatch.judge.records import NEVER, ProcessHistory, ThreadHistory, alike_key
from hangwatch.judge.waits import threads
from hangwatch.judge.waits.classify import could_be_native_wait
from hangwatch.judge.waits.timeouts import POLLING_SECONDS
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.libraries.rules import Kind
from hangwatch.observe.model import Request

QUIET_SECONDS = 1.5
MAX_TRACES = 8


def stack_interval(stall_timeout: float) -> float:
    return min(max(stall_timeout / 10, 1.0), 5.0)


@dataclass
class Wanted:
    stacks: set[int] = field(default_factory=set)
    native: set[int] = field(default_factory=set)
    traces: set[tuple[int, int]] = field(default_factory=set)
    survey: set[int] = field(default_factory=set)
    absent_peers: set[int] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.stacks) + len(self.native) + len(self.traces) + len(self.survey)

    def request(self) -> Request:
        return Request(
            stacks=tuple(sorted(self.stacks)),
            native=tuple(sorted(self.native)),
            traces=tuple(sorted(self.traces)),
            survey=tuple(sorted(self.survey)),
            absent_peers=tuple(sorted(self.absent_peers)),
        )


def _is_stale(process: ProcessHistory, since: float) -> bool:
    return process.sample.python and process.looked_at < since and process.has_moved


def _is_asleep(process: ProcessHistory, since: float) -> bool:
    threads = (thread for thread in process.threads.values() if not thread.housekeeping)
    return all(thread.woke_at <= since for thread in threads)


def stacks_to_read(meter: Meter, progress: Progress, stall_timeout: float) -> set[int]:
    """Non-pausing stacks, where the counters leave doubt."""
    now = meter.now
    if now - progress.sure_at < QUIET_SECONDS:
        return set()
    since = max(now - stack_interval(stall_timeout), progress.sure_at)
    live = meter.unit.live[:MAX_LOOKED_AT]
    if now - progress.at >= QUIET_SECONDS:
        # A sleeper's stack will be the same later, and most sleeps end before that.
        if now - progress.at < stack_interval(stall_timeout):
            live = [p for p in live if not _is_asleep(p, progress.at)]
        return {p.pid for p in live if _is_stale(p, min(max(since, progress.at + 1e-3), now))}
    active = [p for p in live if now - meter.by_process[p.pid].at < QUIET_SECONDS]
    stale = [p.pid for p in active if _is_stale(p, since)]
    fresh = [meter.by_process[p.pid] for p in active if p.pid not in stale]
    # One process that is really working settles it for the unit.
    if any(now - seen.clear_at < QUIET_SECONDS for seen in fresh):
        return set()
    return set(stale if fresh else stale[:1])


def _natives(view: JobView, processes: list[ProcessHistory], stall_timeout: float) -> set[int]:
    chosen: dict[object, int] = {}
    for process in processes:
        if view.now - process.native_at < stall_timeout or view.is_idle(process):
            continue
        for thread in threads.deciding_threads(view, process):
            if could_be_native_wait(process, thread):
                chosen.setdefault(
                    alike_key(thread) if thread is process.main else process.pid, process.pid
                )
    return set(chosen.values())


def _is_worth_tracing(process: ProcessHistory, thread: ThreadHistory) -> bool:
    blocked, rule = thread.sample.blocked, thread.python_match and thread.python_match.rule
    if blocked is None or blocked.timeout is None or blocked.timeout > POLLING_SECONDS * 1.2:
        return False
    is_listening = (
        blocked.call == "poll"
        and not thread.native_match
        and (not rule or rule.kind is Kind.EVENT_LOOP)
    )
    is_looping = thread.woke_at > (thread.loop.since - 1 if thread.loop else NEVER)
    # One that was found polling is traced again for the verdict: it may be at its next file.
    is_open = not could_be_native_wait(process, thread)
    return is_looping and is_open and (is_listening or is_napping(thread))


def _traces(view: JobView, processes: list[ProcessHistory], since: float) -> set[tuple[int, int]]:
    found = []
    for process in processes:
        if process.sample.traced or process.stack_error or view.is_idle(process):
            continue
        candidates = threads.deciding_threads(view, process)
        if view.kind(process) in (Kind.EVENT, Kind.QUEUE):
            # Any thread that writes may be the one that it waits for, or only a logger.
            writers = (t for t in view.helpers(process) if Activity.WRITE in t.last)
            candidates += [t for t in writers if t.deeds or not t.traces]
        for thread in candidates:
            if thread.traced_at < since and _is_worth_tracing(process, thread):
                found.append((process.pid, thread.sample.tid))
    return set(found[:MAX_TRACES])


def close_look(graph: UnitGraph, since: float, stall_timeout: float, wanted: Wanted) -> bool:
    """Ask for what a verdict needs and has not been read since `since`. False if all is there."""
    view = graph.view
    involved = {p.pid: p for p in graph.unit.live[:MAX_LOOKED_AT]}
    involved |= {pid: node.process for pid, node in graph.nodes.items() if node.process.alive}
    if stale := {pid for pid, process in involved.items() if _is_stale(process, since)}:
        wanted.stacks |= stale
        return True
    # Outsiders are read, but never paused. Nor is a bystander whose wait decides nothing.
    ranks = [rank for group in graph.unit.groups for rank in group.live]
    deciding = {p.pid: p for p in (*ranks, *(node.process for node in graph.nodes.values()))}
    own = [p for p in deciding.values() if p.alive and (not p.sample.outside)]
    native, traces = _natives(view, own, stall_timeout), _traces(view, own, since)
    survey = {pid for pid, process in involved.items() if process.surveyed_at < since}
    survey |= {pid for pid, _ in traces}
    wanted.native |= native
    wanted.traces |= {(pid, tid) for pid, tid in traces if pid not in native}
    wanted.survey |= survey
    if survey:
        wanted.absent_peers |= {g.live[0].pid for g in graph.unit.groups if g.missing}
    return bool(native or survey)
