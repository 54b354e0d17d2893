"""The smallest thing to end so that the suite goes on, and what to end if that does not help."""

from dataclasses import dataclass

from hangwatch.judge.catalogue import Kind
from hangwatch.judge.graph import Graph
from hangwatch.judge.ranks import is_infrastructure
from hangwatch.judge.records import ProcessHistory
from hangwatch.judge.scene import pytest_state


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


def _started_by_test(graph: Graph, test: ProcessHistory) -> list[ProcessHistory]:
    """Not what a fixture set up earlier, unless that is part of the hang."""
    history = graph.scene.history
    involved = {
        *graph.nodes,
        *(rank.pid for group in graph.unit.groups for rank in group.live if graph.ranks),
    }
    stage = test.sample.variables.get("PYTEST_CURRENT_TEST")
    above = {test.pid, *(ancestor.pid for ancestor in history.ancestors(test))}

    def is_new(process: ProcessHistory) -> bool:
        if test.is_in_setup:
            return False  # It may be a session fixture's, which later tests need.
        inherited = process.sample.variables.get("PYTEST_CURRENT_TEST")
        return inherited == stage if inherited and stage else process.first_seen >= test.stage_since

    return [
        process
        for process in graph.unit.live
        if process.pid not in above and not is_infrastructure(process)
        if process.pid in involved or is_new(process)
    ]


def _test_stages(graph: Graph) -> list[Stage]:
    scene, runner = graph.scene, graph.unit.roots[0]
    test = scene.test_process(runner)
    own = _started_by_test(graph, test)
    strays = [member for member in graph.unit.live if scene.history.parent(member) is None]
    whole = Stage(
        _pids([test, *own, *(s for s in strays if s is not runner and s.pid != scene.history.root)])
    )
    # An idle worker may hold its pool's queue lock, for which the pool's cleanup then waits.
    own = [process for process in own if not scene.is_idle(process)]
    state = pytest_state(test)
    if state and state.interrupt_signal and scene.kind(test) is not Kind.STOPPED:
        return [Stage(_pids(own), state.interrupt_signal, test.pid), whole]
    # A plain pytest cannot be replaced, so it is worth trying without it first.
    is_waiting_for_them = any(process.pid in graph.nodes for process in own)
    if scene.pytest_roles.get(test.pid) == "controller" and is_waiting_for_them:
        return [Stage(_pids(own), must_move=test.pid), whole]
    return [whole]


def plan(graph: Graph) -> list[Stage]:
    unit = graph.unit
    if unit.kind == "test":
        return _test_stages(graph)
    if unit.kind == "job":
        return [Stage(_pids(unit.live))]
    culprits = [node.process for node in graph.end_nodes if node.process in unit.members]
    unnumbered = [process for group in unit.groups for process in group.unnumbered]
    return [Stage(_pids([*unit.roots, *unnumbered, *culprits]))]
