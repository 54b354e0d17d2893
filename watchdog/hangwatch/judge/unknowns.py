"""What could not be seen of a quiet unit. It may hide work, so `auto` ends nothing on it."""

from collections.abc import Iterator

from hangwatch.injob.layout import MAX_SECTIONS
from hangwatch.judge.decision import Decision, Reason, spare
from hangwatch.judge.progress.activity import LIGHT, Activity
from hangwatch.judge.records import NEVER, ProcessHistory
from hangwatch.judge.waits.unit_graph import LocalWaiter, UnitGraph
from hangwatch.libraries.rules import Kind
from hangwatch.linux.model import Blocked
from hangwatch.observe.model import TERMINALS, Unseen

# The first looks at a loop each find it in a state that is new to us.
_SETTLING_SECONDS = 1.5
_GAPS: dict[Unseen | None, Reason] = {
    "counters": Reason.UNREADABLE_COUNTERS,
    "threads": Reason.TOO_MANY_THREADS,
    "descriptors": Reason.TOO_MANY_DESCRIPTORS,
}


def _other_ends(process: ProcessHistory, name: str, *, is_written: bool) -> tuple[int, ...] | None:
    """Who could release a thread that waits on `name`. None if it need not have another end."""
    resource = process.resources.get(name)
    if resource is None or (name.startswith("socket:") and not resource.connected):
        return None
    # A prompt's answer is missing for certain, but output only waits for a slow screen.
    if name.startswith(TERMINALS) and not is_written:
        return None
    return resource.readers if is_written else resource.writers


def _waits_for_the_unseen(process: ProcessHistory, blocked: Blocked) -> Iterator[Decision]:
    """Spare a wait on a pipe or socket whose other end must exist, but cannot be seen."""
    for names, is_written in ((blocked.writes, True), (blocked.reads, False)):
        for name in names:
            if _other_ends(process, name, is_written=is_written) == ():
                yield spare(Reason.UNSEEN_READER if is_written else Reason.UNSEEN_WRITER, name)


def _held_up_output(graph: UnitGraph, process: ProcessHistory) -> Iterator[Decision]:
    """Spare a process that waits for a reader outside the job to take its output.

    Any thread counts: the rest may be waiting for it in a queue or on a logging lock.
    """
    known = graph.view.history.processes
    for blocked in (thread.sample.blocked for thread in process.threads.values()):
        for name in blocked.writes if blocked else ():
            # A background thread that cannot reach its server holds up nobody.
            if name in process.resources and process.resources[name].remote:
                continue
            readers = _other_ends(process, name, is_written=True)
            if readers is not None and all(
                p not in known or known[p].sample.outside for p in readers
            ):
                yield spare(Reason.UNREAD_OUTPUT, process.pid)


def _may_hide_work(graph: UnitGraph, process: ProcessHistory, quiet_since: float) -> bool:
    """Whether its unseen part could be working: it has run, or is awaited and unreadable."""
    has_run = any(thread.woke_at > quiet_since for thread in process.threads.values())
    is_foreign = all(root.sample.uid != process.sample.uid for root in graph.unit.roots)
    is_awaited = process.pid in graph.nodes and (is_foreign or process.sample.unseen == "threads")
    return has_run or is_awaited


def _gets_unseen_replies(node: LocalWaiter, quiet_since: float) -> bool:
    """Whether a loop talks to a server, and no trace has shown that it is always told the same."""
    if node.thread is None or node.targets or node.wait is None or node.wait.is_restless:
        return False
    has_talked = node.thread.last.get(Activity.NETWORK, NEVER) > quiet_since + 2
    is_polling = node.wait.kind in (Kind.POLL, Kind.SLEEP, Kind.EVENT, Kind.EVENT_LOOP)
    return has_talked and is_polling and node.process.deeds_of(node.thread).vain_since is None


def _serves_unseen_callers(graph: UnitGraph, node: LocalWaiter, quiet_since: float) -> bool:
    """Whether the unit is itself a server, and is called with what no trace has shown to repeat."""
    process, thread = node.process, node.thread
    if thread is None or node.wait is None or process not in graph.start_processes:
        return False
    sockets = filter(None, map(process.resources.get, node.wait.reads))
    is_called = any(thread.last.get(kind, NEVER) > quiet_since + 2 for kind in LIGHT)
    is_called |= any(trace.accepted for trace in thread.traces)
    is_vain = process.deeds_of(thread).vain_since is not None
    return any(socket.listening for socket in sockets) and is_called and not is_vain


def _may_be_getting_on(graph: UnitGraph, node: LocalWaiter, since: float) -> bool:
    """Whether a loop shows a change that is no sign of progress, and no sign of a vain wait."""
    process, thread = node.process, node.thread
    if thread is None or thread.woke_at <= since or node.is_between_ranks:
        return False
    deeds = process.deeds_of(thread)
    counts_aloud = deeds.new_line_at > since
    if node.cause == "crash-loop":
        # A script's `for` may expect the failures, and its end cannot be read.
        ends = (end.process.exit for end in graph.end_nodes)
        is_plain = all(end and (end.code or 0) > 0 and not end.last_error for end in ends)
        return (counts_aloud or is_plain) and not thread.has_state
    if node.cause or deeds.is_turned_away or (node.wait and node.wait.is_restless):
        return False
    if thread.stack is None:
        return counts_aloud
    if not thread.has_state:
        return counts_aloud or not deeds.is_retrying
    has_changed = thread.course.states.changed_at > since + _SETTLING_SECONDS
    return thread.stack.is_timed or has_changed or (counts_aloud and not deeds.is_retrying)


def _may_be_called_back(graph: UnitGraph, node: LocalWaiter) -> Iterator[Decision]:
    """Spare a wait that another thread may end, once it has heard from another machine."""
    if node.targets or node.wait is None or node.wait.kind not in (Kind.EVENT, Kind.QUEUE):
        return
    for blocked in (thread.sample.blocked for thread in graph.view.helpers(node.process)):
        for socket in map(node.process.resources.get, blocked.reads if blocked else ()):
            if socket and socket.remote:
                yield spare(Reason.REMOTE_ADDRESS, socket.address)


def unknowns(graph: UnitGraph, quiet_since: float) -> Iterator[Decision]:
    respawning = (node for node in graph.nodes.values() if node.cause == "crash-loop")
    for node in (*graph.end_nodes, *respawning):
        if _may_be_getting_on(graph, node, quiet_since + 2):
            yield spare(Reason.MAY_BE_GETTING_ON, node.pid)
    for node in graph.end_nodes:
        if _gets_unseen_replies(node, quiet_since):
            yield spare(Reason.UNSEEN_REPLIES, node.pid)
        if _serves_unseen_callers(graph, node, quiet_since):
            yield spare(Reason.UNSEEN_REQUESTS, node.pid)
        yield from _may_be_called_back(graph, node)
        if blocked := node.thread and node.thread.sample.blocked:
            yield from _waits_for_the_unseen(node.process, blocked)
            if blocked.is_partial:
                yield spare(Reason.PARTLY_SEEN_WAIT, node.pid)
    awaited = [node.process for node in graph.nodes.values() if node.process.alive]
    for process in dict.fromkeys((*awaited, *graph.unit.live)):
        yield from _held_up_output(graph, process)
        if (gap := process.sample.unseen) in _GAPS and _may_hide_work(graph, process, quiet_since):
            yield spare(_GAPS[gap], process.pid)
        if (beat := process.sample.heartbeat) and len(beat.sections) >= MAX_SECTIONS:
            yield spare(Reason.TOO_MANY_SECTIONS, process.pid)
