"""Work done outside a unit, or out of its sight, by whoever it waits for."""

from collections.abc import Iterator

from hangwatch.judge.progress.activity import Activity
from hangwatch.judge.progress.meter import Meter, Progress, Sign, certainly
from hangwatch.judge.progress.standards import Place
from hangwatch.judge.records import ProcessHistory
from hangwatch.judge.waits.resolvers.children import is_unheard
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.libraries.rules import Kind

_SAME_FIXTURE_SECONDS = 5.0
_VAGUE_WAITS = (Kind.POLL, Kind.SLEEP, Kind.EVENT_LOOP)
_EXCLUSIVE_WAITS = (Kind.FILE_LOCK, Kind.LOCK_FILE, Kind.PIPE)


def _suppliers(graph: UnitGraph) -> list[int]:
    """Earlier commands of a pipeline, whose output the job reads as its input."""
    history = graph.view.history
    reading = (node.process for node in graph.end_nodes if node.cause == "input-wait")
    inputs = filter(None, (process.resources.get(history.stdin or "") for process in reading))
    writers = (pid for pipe in inputs if pipe.name.startswith("pipe:") for pid in pipe.writers)
    return [pid for pid in writers if pid not in history.job_ancestors]


def _waits_vaguely(graph: UnitGraph) -> bool:
    return any(node.wait and node.wait.kind in _VAGUE_WAITS for node in graph.end_nodes)


def _strays(graph: UnitGraph) -> tuple[int, ...]:
    return graph.view.history.strays if _waits_vaguely(graph) else ()


def guests(graph: UnitGraph) -> set[int]:
    """The processes outside the job that must be sampled to judge this unit."""
    return {pid for reading in graph.readings for pid in _guests(reading)}


def _guests(graph: UnitGraph) -> set[int]:
    history = graph.view.history
    pids = {target.pid for node in graph.nodes.values() for target in node.targets if target.pid}
    known = {
        pid: history.processes.get(pid) for pid in (*pids, *_suppliers(graph), *_strays(graph))
    }
    return {pid for pid, p in known.items() if p is None or (p.sample.outside and p.alive)}


def _fixture_builders(graph: UnitGraph) -> list[ProcessHistory]:
    """The xdist workers that may be building a session fixture for which this unit polls."""
    own = graph.unit.roots[0]
    is_polling = any(node.wait and node.wait.kind is Kind.POLL for node in graph.end_nodes)
    if not (graph.unit.kind == "test" and is_polling and own.is_in_setup):
        return []
    return [
        other
        for other in graph.view.history.live()
        if other is not own and graph.view.pytest_roles.get(other.pid) == "worker"
        if other.is_in_setup and other.stage_since <= own.stage_since + _SAME_FIXTURE_SECONDS
    ]


def _shared_services(graph: UnitGraph) -> list[ProcessHistory]:
    """What the controller or a daemonising fixture started: a polling test may wait for it."""
    history, roles = graph.view.history, graph.view.pytest_roles
    if graph.unit.kind != "test" or not _waits_vaguely(graph):
        return []
    controllers = (p for p in history.ancestors(graph.unit.roots[0]) if p.pid in roles)
    started = [child for parent in controllers for child in history.children(parent)]
    started += [p for p in history.live() if not history.parent(p) and p.pid != history.root]
    return history.subtree(p for p in started if p.pid not in roles and not p.sample.outside)


def _depends_on_the_whole_job(graph: UnitGraph) -> bool:
    """Ranks may be a server that is idle until another part of the job calls."""
    if graph.unit.kind == "group":
        return not graph.ranks or any(node.link.anyone for node in graph.end_nodes)
    return any(node.link.anyone and node.cause == "stale-lock" for node in graph.end_nodes)


def _family(graph: UnitGraph, awaited: ProcessHistory) -> list[ProcessHistory]:
    """Other workers can do nothing for one that its controller has stopped reading."""
    history, roles = graph.view.history, graph.view.pytest_roles
    if not is_unheard(graph.view, graph.unit.roots[0], awaited):
        return history.subtree([awaited])
    helpers = (child for child in history.children(awaited) if roles.get(child.pid) != "worker")
    return [awaited, *history.subtree(helpers)]


def _awaited(meter: Meter, graph: UnitGraph) -> Iterator[tuple[ProcessHistory, Place]]:
    history = graph.view.history
    sharing = (n for n in graph.nodes.values() if n.wait and n.wait.kind not in _EXCLUSIVE_WAITS)
    servers = {target.pid for node in sharing for target in node.targets} | {*history.job_ancestors}
    for pid, node in graph.nodes.items():
        # A daemon also serves others, so only its own work counts.
        is_daemon = node.process.sample.outside and pid in servers and pid not in graph.view.claims
        family = [node.process] if pid in meter.by_process else _family(graph, node.process)
        yield from ((member, Place.ASIDE if is_daemon else Place.AWAITED) for member in family)
    if _depends_on_the_whole_job(graph):
        rest = (p for p in history.live() if p.pid not in meter.by_process)
        yield from ((process, Place.AWAITED) for process in rest if not process.sample.outside)
    yield from ((member, Place.AWAITED) for member in history.subtree(_fixture_builders(graph)))
    yield from ((process, Place.ASIDE) for process in _shared_services(graph))
    strays = filter(None, map(history.processes.get, _strays(graph)))
    yield from ((member, Place.ASIDE) for member in history.subtree(strays))
    suppliers = filter(None, map(history.processes.get, _suppliers(graph)))
    yield from ((member, Place.AWAITED) for member in history.subtree(suppliers))


def progress_of(meter: Meter, graph: UnitGraph) -> Progress:
    total = Progress()
    for process, place in (each for one in graph.readings for each in _awaited(meter, one)):
        if meter.places.get(process.pid) is not Place.AWAITED:
            total.add(meter.of_process(process, place))
    for node in graph.end_nodes:
        if node.wait is None or node.wait.kind is not Kind.POLL:
            continue
        # Somebody is writing the file that it polls, whether or not we can see who.
        file = node.process.resources.get(node.wait.path or "")
        if file and file.age is not None:
            at = node.process.surveyed_at - file.age
            total.add(certainly(Sign(at, Activity.EXIT_TEST, node.process, node.thread)))
    return total
