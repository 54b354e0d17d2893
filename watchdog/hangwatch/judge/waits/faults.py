"""What is wrong within a process, where the waiting ends in it."""

import math
from typing import NamedTuple

from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits.holders import Strand, native_holder, ties_of
from hangwatch.judge.waits.strands import HELD, StrandGraph, Via
from hangwatch.libraries.matching import roles_of_call
from hangwatch.libraries.rules import CodeRole, Kind
from hangwatch.observe.stack_model import FailedTask, Hold

# Only another thread of the process ends these.
_FOR_A_THREAD = (Kind.LOCK, Kind.FUTURE, Kind.JOIN, Kind.UNKNOWN)
# Nothing says who ends these, so a cycle anywhere in the process may be why nobody does.
_VAGUE = (*_FOR_A_THREAD, Kind.EVENT, Kind.QUEUE, Kind.POLL, Kind.SLEEP, Kind.EVENT_LOOP)


class Cycle(NamedTuple):
    """Each waits for the next, and the last for the first."""

    strands: list[Strand]


class Failure(NamedTuple):
    """`waiter` waits for something that the `task` could have done."""

    waiter: Strand
    task: FailedTask


class LostAtFork(NamedTuple):
    """`waiter` waits for a thread that the fork did not copy, or for a lock that was copied
    locked. `hold` is where the forking thread itself had taken that."""

    waiter: Strand
    hold: Hold | None = None


class Unheld(NamedTuple):
    """`waiter` waits for a lock that somebody has taken and left."""

    waiter: Strand


Fault = Cycle | Failure | LostAtFork | Unheld


def _held_at_the_fork(strand: Strand) -> Hold | None:
    hold = strand.hold(strand.awaits)
    inside = strand.frames[: hold.depth] if hold else ()
    is_before = any(CodeRole.FORKS in roles_of_call(f.file, f.function) for f in inside)
    return hold if is_before else None


def _is_served_in(parent: ProcessHistory, strand: Strand) -> bool:
    """Whether a thread of the parent is at the other end of the queue of which this is a copy."""
    own, others = strand.awaits, (ties_of(thread).awaits for thread in parent.threads.values())
    return any(
        own and other and own.id == other.id and {own.kind, other.kind} == {"get", "put"}
        for other in others
    )


def _is_lost_at_a_fork(graph: StrandGraph, strand: Strand) -> bool:
    process, wait, blocked = graph.process, graph.wait(strand), strand.thread.sample.blocked
    parent = graph.view.history.parent(process)
    if not (process.sample.forked and wait and blocked):
        return False
    if wait.kind not in _FOR_A_THREAD:
        return parent is not None and _is_served_in(parent, strand)
    native = native_holder(process, strand.thread)
    if (native and native[1] is None) or (strand.awaits and strand.awaits.is_owner_gone):
        return True
    if graph.edges[strand].via in HELD:
        # A `with` always releases, so the holder was lost. A bare `acquire` may have leaked.
        calls = strand.thread.stack.seen.calls if strand.thread.stack else ()
        return not any(call.endswith(".acquire") for call in calls)
    had_threads = parent is not None and len(parent.threads) > 1
    is_alone = all(t is strand.thread or t.housekeeping for t in process.threads.values())
    is_for_ever = blocked.futex in ("private", "mutex") and wait.deadline == math.inf
    return is_alone and is_for_ever and (had_threads or wait.kind is Kind.FUTURE)


def _is_unheld(graph: StrandGraph, strand: Strand) -> bool:
    """A library may use a lock as a signal, so it must be the user's own, or name its owner."""
    awaited, via = strand.awaits, graph.edges[strand].via
    is_known = awaited is not None and bool(awaited.name or awaited.is_owner_gone)
    return via is Via.MUTEX or (via is Via.LOCK and is_known)


def find_fault(graph: StrandGraph, thread: ThreadHistory | None) -> Fault | None:
    """`thread` is where the process's waiting is thought to end."""
    main = graph.process.main
    if thread is None or main is None or not graph.process.alive:
        return None
    if failure := graph.failure_below(main):
        return Failure(*failure)
    if cycle := graph.cycle_below(main):
        hold = _held_at_the_fork(cycle[0]) if len(cycle) == 1 else None
        return LostAtFork(cycle[0], hold) if hold else Cycle(cycle)
    for end in graph.ends(main) if graph.sees_all else ():
        if end.task is None and _is_lost_at_a_fork(graph, end):
            return LostAtFork(end)
    wait = graph.wait(graph.of_thread[thread])
    if not graph.process.sample.python or (wait and wait.kind in _VAGUE):
        held = (cycle for cycle in graph.cycles if graph.edges[cycle[0]].via in HELD)
        if cycle := next(held, []):
            return Cycle(cycle)
    unheld = (end for end in graph.ends(main) if _is_unheld(graph, end))
    return next(map(Unheld, unheld), None) if graph.sees_all else None
