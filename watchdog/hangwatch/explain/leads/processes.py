"""Leads from what the culprit process does. There is always one."""

import os
from dataclasses import replace

from hangwatch.durations import format_duration
from hangwatch.explain import phrases
from hangwatch.explain.advice import ADVICE
from hangwatch.explain.leads import deaths, holders, process_cycles
from hangwatch.explain.leads.faults import fault_of
from hangwatch.explain.leads.model import Lead
from hangwatch.explain.leads.producers import stuck_producer
from hangwatch.explain.leads.sites import (
    Fault,
    called,
    is_in_a_connection,
    key_line,
    lead_at,
    library_calls,
    line_of,
    looping_frame,
    nearest_with_a_line,
    own_frames,
    waiter_for,
    waits_in,
)
from hangwatch.incident.model import Frame, KeyLine
from hangwatch.judge.deadlines import Overdue
from hangwatch.judge.verdict import Verdict
from hangwatch.judge.waits.model import Form
from hangwatch.judge.waits.suspects import is_quietly_stuck
from hangwatch.judge.waits.unit_graph import LocalWaiter, UnitGraph
from hangwatch.libraries.rules import CodeRole, Kind

_FINDERS = (process_cycles.lead, deaths.lead, holders.lead)
_LOOPS = (Form.LIVELOCK, Form.SPINS, Form.POLLS)


def _late(overdue: Overdue) -> Fault:
    length = format_duration(overdue.seconds)
    when = {
        "test": f"at the test's deadline of {length}",
        "job": f"at the job's timeout of {length}",
        "section": f"after the {length} allowed for section {overdue.section!r}",
        "beat": f"{length} after its last heartbeat",
    }[overdue.kind]
    return Fault(f"is still running {when}", ADVICE[overdue.cause])


def _blocking_the_exit(node: LocalWaiter) -> Fault:
    thread, waits = node.thread, waits_in(node)
    if thread and CodeRole.QUEUE_FEEDER in thread.roles and not thread.user_frame:
        return Fault(
            "cannot exit: it has put more into a multiprocessing queue than anybody reads",
            "Read the queue to its end, or call its cancel_join_thread() if the rest may be lost.",
        )
    if node.cause != "exit-blocked":
        return Fault(
            f"{waits} in a child process, which keeps its parent from exiting",
            "Stop and join the child before the parent ends, or start it with daemon=True.",
        )
    if thread is None or thread is node.process.main:
        return Fault(f"{waits} during exit", "Make this exit handler finish, or give it a timeout.")
    if not thread.user_frame:
        # Its outermost calls are those that start every thread.
        calls = [f for f in thread.frames if not f.function.startswith(("Thread.", "_bootstrap"))]
        where = (
            f", in {calls[-1].function}() of {os.path.basename(calls[-1].file)}," if calls else ""
        )
        return Fault(
            f"cannot exit: thread {thread.name!r}{where} is no daemon and has not ended",
            "Close or cancel whatever started that thread before the program ends.",
        )
    if CodeRole.EXECUTOR_THREAD in thread.roles:
        fix = "Make this task end: at exit Python always waits for an executor's threads."
    else:
        fix = "Tell the thread to stop before the program ends, or start it with daemon=True."
    return Fault(f"{waits} in thread {thread.name!r}, which keeps the program from exiting", fix)


def _for_the_idle(graph: UnitGraph, waiter: LocalWaiter, node: LocalWaiter) -> Fault | None:
    """A worker with no task, or a server with no request, is not where the fault is."""
    other, kind = called(graph, node.process), waiter.wait.kind if waiter.wait else None
    if graph.view.is_idle(node.process) and not is_quietly_stuck(graph.view, node.process):
        frames = waiter.thread.frames if waiter.thread else ()
        if any(frame.function.endswith("_terminate_pool") for frame in frames):
            return Fault(
                "waits to end a pool, whose worker has survived SIGTERM",
                "Reset the SIGTERM handler that workers inherit, or close() and join() the pool.",
            )
        return Fault(
            f"{waits_in(waiter)} for {other}, which has left its task and is idle",
            "Look for an early return or a swallowed error in that task.",
        )
    is_serving = any(each.listening for each in node.process.resources.values())
    if not (is_serving and node.wait and node.wait.kind is Kind.SOCKET):
        return None
    if kind is Kind.POLL:
        return fault_of(graph, waiter)
    if kind is Kind.PIPE and line_of(waiter) and not is_in_a_connection(waiter.thread):
        does = f"waits for output from {other}, which only listens for connections"
        if any(frame.function.endswith("communicate") for frame in library_calls(waiter.thread)):
            return Fault(does, "Start the server with Popen, and do not wait for it to end.")
        return Fault(does, "Have it flush what it prints (python -u), and check the awaited text.")
    if kind is Kind.SOCKET:
        return Fault(
            "waits for a reply, but the server is idle and has no request under way",
            "Check that the server answers or closes on every path, and set a timeout here.",
        )
    return None


def _in_its_loop(node: LocalWaiter) -> Frame | None:
    """A loop is often caught in a function that it calls, or in that one's own short loop."""
    is_looping = node.wait and node.wait.form in _LOOPS and not node.link.task
    return found[0] if is_looping and (found := looping_frame(node.thread)) else None


def _never_told_to_stop(node: LocalWaiter, waiter: LocalWaiter | None) -> Fault | None:
    """For a background loop whose end somebody waits for."""
    frame, looping = line_of(waiter) if waiter else None, looping_frame(node.thread)
    if not (waiter and waiter.wait and frame and looping and node.wait):
        return None
    if node.wait.form is not Form.POLLS or waiter.wait.kind not in (Kind.JOIN, Kind.CHILD):
        return None
    wait = f"the wait{phrases.place(frame.file, frame.line)}"
    if not looping[1].is_endless:
        return Fault(
            f"polls in a loop whose exit test never comes true, and so holds up {wait}",
            "Change what the loop tests before that wait begins, on every path.",
        )
    kill = ", or kill() the process if it ignores SIGTERM" * (waiter.pid != node.pid)
    return Fault(
        f"is in a loop that has no exit, and so holds up {wait}",
        f"Give the loop a way to be stopped and use it before that wait{kill}.",
    )


def _main_thread(graph: UnitGraph, node: LocalWaiter) -> LocalWaiter | None:
    """Where that waits for the node's own thread, if both have a line."""
    if node.thread is node.process.main or not own_frames(node.thread):
        return None
    return replace(node, thread=node.process.main, wait=graph.view.wait(node.process))


def _caller(node: LocalWaiter) -> list[KeyLine]:
    """Slow code is often a helper's, and the step that is late is the one that called it."""
    own = own_frames(node.thread)
    outer = [frame for frame in own if frame.file != own[0].file]
    return [KeyLine(frame=frame, what="has called it", pid=node.pid) for frame in outer[:1]]


def _among_ranks(graph: UnitGraph, node: LocalWaiter) -> str | None:
    """All ranks run the same line, so the headline says which of them is stuck there."""
    line = (node.process, *graph.view.history.ancestors(node.process))
    rank = next((each for each in line if graph.view.role(each) == "rank"), None)
    if rank is None or graph.view.rank(rank) is None:
        return None
    name = called(graph, rank)
    return name if rank is node.process else f"{called(graph, node.process)} of {name}"


def _of_the_culprit(verdict: Verdict, node: LocalWaiter) -> Lead:
    graph = verdict.graph
    waiter = waiter_for(graph, node)
    if waiter and (fault := _for_the_idle(graph, waiter, node)):
        return lead_at(graph, waiter, fault, *key_line(node))
    outer = _main_thread(graph, node) or nearest_with_a_line(graph, waiter)
    above = key_line(outer)
    if verdict.cause == "exit-blocked":
        fault = _blocking_the_exit(node)
    elif verdict.overdue and (node.wait is None or verdict.quiet < 1):
        fault, above = _late(verdict.overdue), (*_caller(node), *above)
    elif producer := stuck_producer(graph, node):
        above = (*key_line(node, f"{waits_in(node)} for that thread"), *above)
        node = replace(node, thread=producer[0], wait=producer[1], cause=None)
        fault = fault_of(graph, node)
    else:
        fault = _never_told_to_stop(node, outer) or fault_of(graph, node)
    if node.is_between_ranks or fault.fix is None:
        fault = fault._replace(fix=ADVICE[verdict.cause])
    if graph.ranks and line_of(node) and (who := _among_ranks(graph, node)):
        fault = fault._replace(does=f"{who} {fault.does}")
    found = lead_at(graph, node, fault, *above)
    return replace(found, frame=_in_its_loop(node) or found.frame)


def lead(verdict: Verdict) -> Lead:
    if found := next(filter(None, (find(verdict) for find in _FINDERS)), None):
        return found
    graph = verdict.graph
    if graph.end_nodes:
        return _of_the_culprit(verdict, max(graph.end_nodes, key=lambda n: bool(line_of(n))))
    # The waiting ends at nothing that can be seen.
    for node in [*graph.nodes.values()][::-1]:
        outsider = next((t.pid for t in node.targets if t.pid not in graph.nodes), None)
        whom = f" for pid {outsider}, outside the job" if outsider else ""
        return lead_at(graph, node, Fault(waits_in(node) + whom, ADVICE[verdict.cause]))
    return Lead("the job makes no progress", ADVICE[verdict.cause])
