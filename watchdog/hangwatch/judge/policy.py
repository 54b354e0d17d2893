"""Whether a stall is ended, and how sure its verdict is. Doubt means that it is only reported."""

import math
from collections.abc import Iterator
from typing import Any

from hangwatch.config.settings import OnStall
from hangwatch.incident.model import Cause, Confidence
from hangwatch.judge.decision import Decision, Reason, spare
from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.unknowns import unknowns
from hangwatch.judge.verdict import Verdict
from hangwatch.judge.waits.graph import WaitGraph
from hangwatch.judge.waits.model import Form
from hangwatch.judge.waits.threads import has_finished_its_tests
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.libraries.rules import Kind, Trait

# A single sleep that is longer than this is taken for a hang.
LONGEST_SPARED_SLEEP = 3600.0


def _in_one_long_kernel(graph: WaitGraph[Any]) -> Decision | None:
    """Spare a GPU wait for which one long kernel would account."""
    on_gpu = [n.wait for n in graph.nodes.values() if n.wait and n.wait.kind is Kind.DEVICE]
    if not on_gpu or any(node.has_failed for node in graph.end_nodes):
        return None
    if any(result.gpu_works for result in graph.ranks):
        return spare(Reason.GPU_WORKS)
    # The rank that is awaited, or its child, may itself be in the kernel.
    ends = [node for node in graph.end_nodes if node.exit_code != 0]
    is_held_up = not all(node.is_between_ranks for node in ends)
    is_at_fault = any(result.shows_a_fault for result in graph.ranks)
    if is_at_fault or is_held_up or not any(wait.may_be_one_kernel for wait in on_gpu):
        return None
    return spare(Reason.LONG_KERNEL)


def _in_one_long_collective(graph: WaitGraph[Any]) -> Decision | None:
    waits = [node.wait for node in graph.nodes.values() if node.is_between_ranks]
    is_alike = graph.names_nobody and all(Trait.MOVES_DATA in wait.traits for wait in waits)
    return spare(Reason.UNSEEN_TRANSFER) if is_alike else None


def may_be_slow_work(graph: WaitGraph[Any]) -> Decision | None:
    return _in_one_long_kernel(graph) or _in_one_long_collective(graph)


def _never_ended(verdict: Verdict) -> Decision | None:
    if verdict.spans_machines and not verdict.is_for_the_whole_job:
        return spare(Reason.SPANS_MACHINES)
    if verdict.is_enforced:
        return None
    if verdict.overdue and verdict.quiet < verdict.stall_timeout:
        return spare(Reason.STILL_WORKING)
    if verdict.is_early and verdict.own_deadline is None:
        return spare(Reason.OWN_DEADLINE, verdict.stall_timeout)
    return None


def _may_be_released(view: JobView, process: ProcessHistory, thread: ThreadHistory | None) -> bool:
    """Whether the clock, or something outside, could make it change what a busy loop reads."""
    others = (t for t in (process.main, *view.helpers(process)) if t and t is not thread)
    waits = filter(None, (view.thread_wait(process, other) for other in others))
    has_alarm = process.sample.catches_alarm or process.sets_alarm
    return has_alarm or any(
        wait.form is not Form.LIVELOCK and (wait.deadline != math.inf or wait.reads)
        for wait in waits
    )


def _ways_to_clear(verdict: Verdict, graph: UnitGraph) -> Iterator[Decision | None]:
    is_awaited = not any(node.link.final for node in graph.nodes.values())
    for node in graph.end_nodes:
        if node.process.sample.outside:
            yield spare(Reason.OUTSIDE_PROCESS, node.pid)
        yield node.link.beyond
        if node.cause == "livelock" and _may_be_released(graph.view, node.process, node.thread):
            yield spare(Reason.MAY_BE_RELEASED)
        length = node.wait.one_sleep if node.wait else None
        is_one = node.thread is not None and node.thread.woke_at <= verdict.quiet_since + 2
        if length and length < LONGEST_SPARED_SLEEP and is_one and is_awaited:
            yield spare(Reason.ONE_SLEEP, length)
    for target in graph.ends:
        if target.pid and target.pid not in graph.nodes:
            yield spare(Reason.OUTSIDE_PROCESS, target.pid)
    finished = [has_finished_its_tests(graph.view, node.process) for node in graph.end_nodes]
    if graph.ranks or not (finished and all(finished)):
        yield may_be_slow_work(graph)
    yield from unknowns(graph, verdict.quiet_since)


def may_clear(verdict: Verdict) -> Decision | None:
    """Why the stall may end by itself, if it may."""
    ways = (way for graph in verdict.graph.readings for way in _ways_to_clear(verdict, graph))
    return None if verdict.is_enforced else next(filter(None, ways), None)


def decide(verdict: Verdict, on_stall: OnStall) -> Decision:
    if on_stall == "report":
        return spare(Reason.STALL_POLICY, on_stall)
    spared = _never_ended(verdict) or (may_clear(verdict) if on_stall == "auto" else None)
    return spared or Decision(True, Reason.STALL_POLICY, on_stall)


def after_a_while(decision: Decision, verdict: Verdict, end_after: float | None) -> Decision:
    """Whatever spared the stall, it is ended once it has lasted for `end_after`."""
    if decision.end or end_after is None or verdict.lasted < end_after:
        return decision
    return Decision(True, Reason.END_AFTER, end_after)


def rate(cause: Cause, *, is_certain: bool, has_gaps: bool, may_clear: bool) -> Confidence:
    """`has_gaps` if nobody is named, or some process in the graph could not be read."""
    if is_certain:
        return "certain"
    if has_gaps:
        return "low"
    return "medium" if cause == "no-progress" or may_clear else "high"


def confidence(verdict: Verdict) -> Confidence:
    is_unread = any(node.process.stack_error for node in verdict.graph.nodes.values())
    return rate(
        verdict.cause,
        is_certain=verdict.is_certain,
        has_gaps=is_unread or not verdict.culprits,
        may_clear=may_clear(verdict) is not None,
    )
