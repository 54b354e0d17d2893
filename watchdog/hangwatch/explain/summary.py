"""A verdict in words."""

from collections.abc import Iterable

from hangwatch.durations import format_duration
from hangwatch.explain import phrases
from hangwatch.explain.baselines import history_text
from hangwatch.explain.clues import clue_texts
from hangwatch.explain.driver import fault_text, use_text
from hangwatch.explain.names import name, names
from hangwatch.explain.phrases import MAX_CLAUSES, Predicate
from hangwatch.explain.strands import doing_text, frame_of, strand_name, task_wait_text
from hangwatch.explain.waits import wait_text
from hangwatch.incident.model import Cause
from hangwatch.judge.deadlines import Overdue
from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ThreadHistory
from hangwatch.judge.verdict import Verdict
from hangwatch.judge.waits import threads
from hangwatch.judge.waits.faults import Cycle
from hangwatch.judge.waits.holders import Strand
from hangwatch.judge.waits.model import Target, Wait
from hangwatch.judge.waits.resolvers.tasks import outward_wait
from hangwatch.judge.waits.unit_graph import LocalWaiter, UnitGraph
from hangwatch.libraries.rules import Kind, Trait


def _location(thread: ThreadHistory | None) -> str:
    return phrases.at(frame_of(Strand(thread, thread.frames)) if thread else None)


def _doing(graph: UnitGraph, node: LocalWaiter) -> str:
    """The wait with its path, port or thread, and the line that it was called from."""
    wait, process, thread = node.wait, node.process, node.thread
    assert wait is not None and thread is not None
    text, task = wait_text(wait), node.link.task
    if task and task_wait_text(task):
        text, wait = doing_text(node.strands, task), outward_wait(task) or Wait(Kind.UNKNOWN)
    claim = graph.view.claims.get(process.pid)
    found = (process.resources.get(name) for name in (*wait.reads, *wait.writes))
    addresses = [r.address for r in found if r and r.address]
    if (
        wait.kind is Kind.STORE
        and claim
        and claim.address
        and Trait.THROUGH_A_FILE not in wait.traits
    ):
        is_host = Trait.AT_MASTER_ADDRESS in wait.traits
        text += f" on {addresses[0] if addresses and not is_host else claim.address}"
    elif addresses and wait.kind in (Kind.SOCKET, Kind.EVENT_LOOP, Kind.STORE):
        text += f" on {addresses[0]}"
    text += f"{phrases.at(frame_of(task))} ({strand_name(task)})" if task else _location(thread)
    if thread is process.main:
        return text
    outer, name = graph.view.wait(process), strand_name(node.strands.of_thread[thread])
    if outer and outer.kind is Kind.IDLE:
        return f"{name}, which is in {text}"
    through = (wait_text(outer) if outer else "a wait") + _location(process.main)
    if isinstance(node.fault, Cycle):
        return through  # Its lead goes round the cycle.
    awaited = threads.deciding_threads(graph.view, process)
    alike = awaited[:4] if thread in awaited else []
    others = ", ".join(repr(other.name) for other in alike if other is not thread)
    also = f" (and for {others})" if others else ""
    return f"{through} for {name}{also}, which is in {text}"


def _state(graph: UnitGraph, node: LocalWaiter) -> Predicate:
    if ended := node.process.exit:
        return phrases.exited(ended.code, ended.last_error)
    if node.process.is_private:
        return phrases.invariant("may not be read by this job's user")
    if node.wait is None:
        return phrases.running(_location(node.thread))
    if node.wait.kind is Kind.IDLE:
        return Predicate(
            "has left its task, by returning or raising, and is idle in its pool",
            "have left their tasks, by returning or raising, and are idle in their pool",
        )
    if node.wait.kind is Kind.STOPPED:
        return phrases.stopped(_location(node.thread))
    blocked = phrases.blocked(_doing(graph, node))
    if any(
        other.link.final and Target(node.pid) in other.targets for other in graph.nodes.values()
    ):
        return Predicate(
            f"holds the pipe open and {blocked.one}", f"hold the pipe open and {blocked.many}"
        )
    return blocked


def _clauses(view: JobView, said: Iterable[tuple[Target, Predicate]]) -> list[str]:
    return phrases.clauses(said, lambda targets: names(view, targets))


def _waiting(graph: UnitGraph, nodes: Iterable[LocalWaiter], seconds: float | None) -> list[str]:
    def predicate(node: LocalWaiter) -> Predicate:
        is_everyone = len(node.targets) > 1 and node.pid in graph.cycle
        whom = "the others" if is_everyone else names(graph.view, node.targets)
        return phrases.waiting(seconds, _doing(graph, node), whom)

    return _clauses(graph.view, ((Target(n.pid), predicate(n)) for n in nodes if n.wait))


def _lateness(overdue: Overdue) -> str:
    length = format_duration(overdue.seconds)
    step = f" after step {overdue.step}" if overdue.step else ""
    if overdue.kind == "test":
        return f"has run past its deadline of {length}{history_text(overdue)}"
    if overdue.kind == "job":
        return f"has run past its timeout of {length}"
    if overdue.kind == "section":
        after = step and f",{step}"
        return f"has been in section {overdue.section!r} for more than its {length}{after}"
    section = "" if overdue.section is None else f", in section {overdue.section!r}"
    return f"has not beaten for {length}{step}{section}"


def deadline_text(view: JobView, overdue: Overdue) -> str:
    is_a_unit = overdue.kind in ("test", "job")
    subject = f"the {overdue.kind}" if is_a_unit else name(view, overdue.process)
    return f"{subject} {_lateness(overdue)}"


def _endings(verdict: Verdict) -> list[str]:
    graph, said = verdict.graph, []
    for target in graph.ends:
        if node := graph.nodes.get(target.pid or 0):
            if not node.targets:
                said.append((target, _state(graph, node)))
        elif target.pid is None:
            elsewhere = phrases.invariant("may be on another machine")
            unstarted = Predicate("was never started", "were never started")
            said.append((target, elsewhere if verdict.spans_machines else unstarted))
    return _clauses(graph.view, said)


def _repetitions(graph: UnitGraph) -> list[str]:
    """The workers that keep dying, and the lines that keep being printed."""
    view, said = graph.view, []
    for node in graph.nodes.values():
        if node.cause == "crash-loop":
            said.append(f"{name(view, node.process)} keeps starting workers that die in this way")
    for node in (*graph.end_nodes, *graph.nodes.values()):
        if node.thread and (line := node.process.deeds_of(node.thread).refrain):
            said.append(f'{name(view, node.process)} keeps printing "{line}"')
    return list(dict.fromkeys(said))


_REMARKS: dict[Cause, str] = {
    "stale-lock": "no live process holds it",
    "lost-worker": "every live worker is idle, so the work died with a worker",
}


def summarise(verdict: Verdict) -> str:
    graph, overdue = verdict.graph, verdict.overdue
    waiters = [node for node in graph.nodes.values() if node.targets]
    ends = {target.pid for target in graph.ends}
    # Of a long chain, the ranks and the last link say the most.
    telling = [
        node
        for node in waiters
        if node.is_between_ranks or any(t.pid in ends for t in node.targets)
        if not graph.cycle or node.pid in graph.cycle
    ]
    if waiters:
        clauses = _waiting(graph, telling, None if overdue else verdict.quiet)[:MAX_CLAUSES]
        clauses += _endings(verdict)[:MAX_CLAUSES]
    elif overdue:
        clauses = _clauses(
            graph.view, ((Target(pid), _state(graph, node)) for pid, node in graph.nodes.items())
        )
    else:
        clauses = _waiting(graph, graph.nodes.values(), verdict.quiet) or _endings(verdict)
    if overdue:
        clauses.insert(0, deadline_text(graph.view, overdue))
    clauses = clauses[: 2 * MAX_CLAUSES] + clue_texts(graph.ranks) + _repetitions(graph)[:1]
    if verdict.cause == "deadlock" and not graph.cycle:
        clauses += [_other_threads(graph, node) for node in graph.end_nodes[:1] if not node.fault]
    if verdict.cause == "stale-lock" or (verdict.cause == "lost-worker" and not verdict.culprits):
        clauses.append(_REMARKS[verdict.cause])
    return "; ".join(clauses + _driver_faults(verdict))


def _driver_faults(verdict: Verdict) -> list[str]:
    return [fault_text(fault)] if (fault := verdict.driver_fault) else []


def _gpu_use(graph: UnitGraph) -> list[str]:
    nodes = (n for n in (*graph.end_nodes, *graph.nodes.values()) if not n.process.is_private)
    said = (
        f"{name(graph.view, n.process)}: {t}"
        for n in nodes
        if (t := use_text(n.process.sample.gpus))
    )
    return list(dict.fromkeys(said))[:MAX_CLAUSES]


def _other_threads(graph: UnitGraph, node: LocalWaiter) -> str:
    others = [
        f"thread {thread.name!r} waits in {wait_text(wait)}{_location(thread)}"
        for thread in graph.view.helpers(node.process)
        if thread is not node.thread and (wait := graph.view.thread_wait(node.process, thread))
        if wait.kind is Kind.LOCK
    ]
    return ", and ".join([*others[:3], "no thread is left that could release it"])


def evidence(verdict: Verdict) -> list[str]:
    """The chain from the top of the unit to the culprits."""
    graph = verdict.graph
    lines = []
    if verdict.overdue:
        lines.append(f"{name(graph.view, verdict.overdue.process)} {_lateness(verdict.overdue)}")
    if verdict.quiet >= 1:
        count = len(graph.unit.live)
        lines.append(
            f"no work by {count} process{'es' * (count != 1)} for {format_duration(verdict.quiet)}"
        )
    lines += _waiting(graph, (n for n in graph.nodes_from_the_top.values() if n.targets), None)
    lines += _endings(verdict) + clue_texts(graph.ranks) + _repetitions(graph)[:MAX_CLAUSES]
    lines += _driver_faults(verdict) + _gpu_use(graph)
    if verdict.is_early:
        lines.append(
            "declared before the stall timeout: nothing is left that could end these waits"
        )
    return lines[:40]
