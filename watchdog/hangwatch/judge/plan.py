"""The smallest thing to end so that the suite goes on, and what to end if that does not help."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from hangwatch.judge.job.ownership import ends_a_shared_fixture, is_from_setup, owned_by_test
from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.libraries.rules import CodeRole, Kind


@dataclass(frozen=True)
class Stage:
    """End `roots` with their descendants, after sending the signal `interrupt` to `must_move`.

    That pytest process then has to leave its test, or the next stage follows.
    """

    roots: tuple[int, ...]
    interrupt: int | None = None
    must_move: int | None = None


def _pids(processes: list[ProcessHistory]) -> tuple[int, ...]:
    return tuple(process.pid for process in processes if not process.sample.outside)


def _stuck_ranks(graph: UnitGraph) -> set[int]:
    """Ranks that wait for each other serve no later test, unless they only await a request."""
    if not graph.ranks or any(node.link.anyone for node in graph.end_nodes):
        return set()
    return {*graph.nodes, *(rank.pid for group in graph.unit.groups for rank in group.live)}


def _of_no_further_use(graph: UnitGraph, test: ProcessHistory) -> set[int]:
    """The pids that cannot serve a later test, whoever started them."""
    history, node = graph.view.history, graph.nodes.get(test.pid)
    if ends_a_shared_fixture(test):
        return set(graph.nodes)
    exiting = node.wait.child if node and node.wait else None
    found = [child for child in history.children(test) if child.sample.inner_pid == exiting]
    # One that is stuck in the test's task would keep its pool from ever closing.
    found += [
        node.process for node in graph.nodes.values() if CodeRole.POOL_WORKER in node.process.roles
    ]
    return _stuck_ranks(graph) | {process.pid for process in history.subtree(found)}


def _test_stages(graph: UnitGraph) -> list[Stage]:
    view, runner = graph.view, graph.unit.roots[0]
    test = view.test_process(runner)
    unwanted = _of_no_further_use(graph, test)
    others = [p for p in graph.unit.live if p not in (test, runner) and not p.is_infrastructure]
    owned = owned_by_test(view, test, others)
    # What a fixture started is for its teardown to end, unless it is part of the hang.
    own = [
        process
        for process in others
        if process.pid in unwanted
        or (process in owned and (process.pid in graph.nodes or not is_from_setup(test, process)))
    ]
    strays = (p for p in others if not view.history.parent(p) and p.pid != view.history.root)
    whole = Stage(_pids([test, *own, *strays]))
    # An idle worker may hold its pool's queue lock, for which the pool's cleanup then waits.
    own = [process for process in own if not view.is_idle(process)]
    state, stages = test.pytest_state, []
    if state and state.interrupt_signal and view.kind(test) is not Kind.STOPPED:
        stages.append(Stage(_pids(own), state.interrupt_signal, test.pid))
    if view.pytest_roles.get(test.pid) == "controller":
        # A plain pytest cannot be replaced, so it is worth trying without what it waits for.
        awaited = [p for p in others if p.pid in graph.nodes and not view.is_idle(p)]
        if not stages and any(process in own for process in awaited):
            stages.append(Stage(_pids(own), must_move=test.pid))
        # The newest is the least likely to be needed again, so it goes first and alone.
        shared = sorted((p for p in awaited if p not in own), key=lambda p: (p.sample.start, p.pid))
        for some in filter(None, (shared[-1:], shared[:-1])):
            stages.append(Stage(_pids([*own, *some]), must_move=test.pid))
    return [*stages, whole]


def plan(graph: UnitGraph) -> list[Stage]:
    unit = graph.unit
    if unit.kind == "test":
        return _test_stages(graph)
    if unit.kind == "job":
        return [Stage(_pids(unit.live))]
    culprits = [node.process for node in graph.end_nodes if node.process in unit.members]
    unnumbered = [process for group in unit.groups for process in group.unnumbered]
    return [Stage(_pids([*unit.roots, *unnumbered, *culprits]))]


def waiters_for(
    ended: Set[int], view: JobView, suspects: Iterable[UnitGraph]
) -> list[ProcessHistory]:
    """Who must get time to react now: a launcher may restart them, and a lock may be free."""
    history = view.history
    dead = filter(None, map(history.processes.get, ended))
    above = [ancestor for process in dead for ancestor in history.ancestors(process)]
    held_up = (graph.unit.roots for graph in suspects if not ended.isdisjoint(graph.nodes))
    return [*above, *(root for roots in held_up for root in roots)]
