"""Leads for a task that awaits a queue, an event or a future which nothing serves."""

from hangwatch.explain.leads.model import Lead
from hangwatch.explain.leads.sites import brief_error
from hangwatch.explain.phrases import at
from hangwatch.explain.strands import frame_of, object_text, strand_name, waiting_text
from hangwatch.incident.model import KeyLine
from hangwatch.judge.stacks import as_frame
from hangwatch.judge.waits.faults import Failure
from hangwatch.judge.waits.holders import Strand
from hangwatch.judge.waits.strands import StrandGraph
from hangwatch.libraries.matching import is_standard
from hangwatch.libraries.primitives import AwaitKind
from hangwatch.observe.stack_model import Awaited

_FAULTS: dict[AwaitKind, tuple[str, str]] = {
    "get": (
        "awaits an item from {}, and no task is left to put one",
        "When the producer is done, put one sentinel for each consumer, or cancel the consumers.",
    ),
    "put": (
        "awaits room in {}, which is full, and no task is taking from it",
        "Give the queue no maxsize, or keep a consumer running that is not itself waiting.",
    ),
    "join": (
        "awaits join() on {}, whose items have not all been marked done",
        "Keep a consumer running, and call task_done() in a `finally` for every item it gets.",
    ),
    "event": (
        "awaits {}, which nothing has set",
        "Set it on every path, failures included, or bound the wait with asyncio.timeout().",
    ),
    "future": (
        "awaits {}, which nothing has completed",
        "Give it a result or an exception on every path, or bound the wait with asyncio.timeout().",
    ),
    "condition": (
        "awaits {}, which nothing has notified",
        "Use wait_for(predicate), so that an earlier notify is not lost, and notify on every path.",
    ),
    "barrier": (
        "awaits {}, which too few tasks have reached",
        "Make the barrier's count equal the number of tasks that reach it.",
    ),
}


def unreturned(awaited: Awaited | None, strand: Strand) -> tuple[str, str] | None:
    """For a queue that serves as a pool. A worker's loop may also put, and is not meant."""
    seen = (
        strand.task.frames
        if strand.task
        else strand.thread.stack and strand.thread.stack.seen.frames
    )
    own = next((raw for raw in seen or () if raw.source), None)
    if not (awaited and awaited.is_given_back and own) or (own.state and own.state.loops):
        return None
    return (
        f"waits for an item of {object_text(awaited)}, as earlier callers have not put theirs back",
        "Put the item back in a `finally`, and do not take a second one while holding the first.",
    )


def signal_lead(graph: StrandGraph, strand: Strand) -> Lead:
    awaited = strand.awaits
    assert awaited is not None
    caller = next((frame for frame in strand.frames if not is_standard(frame.file)), None)
    if caller and not caller.user and awaited.kind in ("future", "event", "condition"):
        # It is the library's own, so nothing is known of who should end it.
        package = caller.file.partition("-packages/")[2].partition("/")[0]
        fault = f"awaits {package}'s {caller.function}(), which does not return"
        fix = "Find what that call waits for, and bound it with asyncio.timeout()."
        return Lead(fault, fix, frame_of(strand), by=strand_name(strand))
    fault, fix = unreturned(awaited, strand) or _FAULTS[awaited.kind]
    frame, others = frame_of(strand), list[KeyLine]()
    if awaited.kind == "join":
        # The mistake is in the consumer, which has come back for more.
        for user in graph.edges[strand].targets:
            if user.awaits and user.awaits.kind == "get" and (line := user.user_frame):
                fault = f"took an item from {{}} without task_done(), so join(){at(frame)} waits"
                fix = "Call task_done() for every item that this gets, in a `finally`."
                what, pid = waiting_text(graph, strand), graph.process.pid
                others += (
                    [KeyLine(frame=frame, what=what, pid=pid, by=strand_name(strand))]
                    if frame
                    else []
                )
                frame, strand = line, user
                break
    text = fault.replace("{}", object_text(awaited))
    return Lead(text, fix, frame, others=tuple(others), by=strand_name(strand))


def failure_lead(graph: StrandGraph, failure: Failure) -> Lead:
    waiter, pid = failure.waiter, graph.process.pid
    frames = [as_frame(frame, graph.process.command) for frame in failure.task.frames]
    raised, waiting = next((frame for frame in frames if frame.user), None), frame_of(waiter)
    what, error = waiting_text(graph, waiter), failure.task.error
    line = waiting and KeyLine(frame=waiting, what=what, pid=pid, by=strand_name(waiter))
    return Lead(
        f"a task died here of {brief_error(error)}, so {strand_name(waiter)}{at(waiting)} waits",
        "Fix that error, and await the task too (in a TaskGroup), so that its failure is raised.",
        raised or waiting,
        others=(line,) if line and raised else (),
        details=(f"a task that nobody awaits has died of {error}{at(raised)}",),
    )
