"""What could not be seen of a quiet unit. It may hide work, so `auto` ends nothing on it."""

from collections.abc import Iterator

from hangwatch.injob.layout import MAX_SECTIONS
from hangwatch.judge.decision import Decision, Reason, spare
from hangwatch.judge.records import ProcessHistory
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.linux.model import Blocked
from hangwatch.observe.model import TERMINALS, Unseen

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


def unknowns(graph: UnitGraph, quiet_since: float) -> Iterator[Decision]:
    for node in graph.end_nodes:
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
