"""Feeds observations to the history, asks for closer looks, and gives verdicts."""

from dataclasses import dataclass, field

from hangwatch.judge import curiosity, deadlines
from hangwatch.judge.curiosity import Wishes
from hangwatch.judge.graph import Graph
from hangwatch.judge.history import History
from hangwatch.judge.progress import RECENT_SECONDS, Meter, Progress, suppliers
from hangwatch.judge.records import NEVER
from hangwatch.judge.scene import Scene
from hangwatch.judge.units import Unit, find_units
from hangwatch.judge.verdict import Verdict
from hangwatch.observe.model import Look, Request, Snapshot
from hangwatch.settings import Settings

# How long a unit is quiet before the first close look, and before a certain hang is declared.
SUSPICION_SECONDS = 8.0
SUSPICION_SHARE = 0.6


@dataclass
class _Memory:
    """What cannot be worked out again from the history alone."""

    held_until: float = NEVER
    quiet_until: float = NEVER
    outside_work_at: float = NEVER


@dataclass
class Assessment:
    """`request` is to be answered before the verdicts are complete. `guests` are processes
    outside the job whose work matters to it."""

    scene: Scene
    units: list[Unit]
    request: Request
    verdicts: list[Verdict] = field(default_factory=list)
    progress: dict[tuple[object, ...], float] = field(default_factory=dict)
    overdue: set[tuple[object, ...]] = field(default_factory=set)
    guests: set[int] = field(default_factory=set)


class Judge:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        timeout = min(settings.stall_timeout, settings.heartbeat_timeout or settings.stall_timeout)
        gap = max(timeout / 2, 4 * curiosity.glance_interval(timeout))
        self.history = History(longest_step=min(max(timeout / 3, 1.0), 3.0), longest_gap=gap)
        self._memories: dict[tuple[object, ...], _Memory] = {}

    def learn(self, observation: Snapshot | Look) -> None:
        if isinstance(observation, Snapshot):
            self.history.add_snapshot(observation)
        else:
            self.history.add_look(observation)

    def assess(self, patience: float | None = None, *, last_chance: bool = False) -> Assessment:
        """`patience` stands in for every stall timeout. With `last_chance`, no more can be
        observed, and verdicts rest on what is known."""
        scene, wishes = Scene(self.history), Wishes()
        units = find_units(scene)
        result = Assessment(scene, units, Request(), guests=set(self.history.outside_ranks))
        self._memories = {unit.key: self._memories.get(unit.key, _Memory()) for unit in units}
        for unit in [] if self.history.suspended else units:
            if verdict := self._assess_unit(unit, result, wishes, patience, last_chance):
                result.verdicts.append(verdict)
        result.request = wishes.request()
        return result

    def _pause_gap(self, unit: Unit) -> float:
        """A process is paused at most once per stall timeout."""
        return min(deadlines.stall_timeout(unit, self.settings), self.settings.stall_timeout)

    def _assess_unit(
        self,
        unit: Unit,
        result: Assessment,
        wishes: Wishes,
        patience: float | None,
        last_chance: bool,
    ) -> Verdict | None:
        scene, now, memory = result.scene, self.history.now, self._memories[unit.key]
        timeout = patience or deadlines.stall_timeout(unit, self.settings)
        meter = Meter(scene, unit)
        progress = meter.of_members()
        if meter.is_held:
            memory.held_until = now
        if deadlines.may_be_quiet(unit):
            memory.quiet_until = now
        excused = max(memory.held_until, memory.quiet_until)
        progress.add(Progress(excused, NEVER, excused))
        wishes.stacks |= (glances := curiosity.glances(meter, progress, timeout))
        overdue = deadlines.overdue(
            scene, unit, self.settings, held_until=memory.held_until, quiet_until=memory.quiet_until
        )
        suspicion = min(SUSPICION_SECONDS, SUSPICION_SHARE * timeout)
        result.progress[unit.key] = progress.at
        if overdue:
            result.overdue.add(unit.key)
        if overdue is None and now - progress.doubted_at < suspicion:
            return None

        recent = (pid for pid, p in meter.by_process.items() if now - p.at < RECENT_SECONDS)
        graph = Graph(
            scene, unit, {pid for pid in recent if _is_busy(scene, pid)} if overdue else ()
        )
        guests = _guests(graph)
        result.guests |= guests
        outside = meter.of_dependencies(graph)
        # Guests come and go with the wait, but the work that they did still counts.
        memory.outside_work_at = max(memory.outside_work_at, outside.doubted_at)
        quiet_since = result.progress[unit.key] = max(
            progress.at, outside.at, memory.outside_work_at
        )
        checkpoints = [progress.doubted_at + suspicion, progress.doubted_at + timeout]
        checkpoints += [quiet_since + timeout, *([overdue.at] if overdue else [])]
        since = max(checkpoint for checkpoint in checkpoints if checkpoint <= now)
        is_looking = bool(glances) or curiosity.close_look(
            graph, since, self._pause_gap(unit), wishes
        )
        if is_looking and not last_chance:
            return None

        active_at = {pid: own.at for pid, own in meter.by_process.items()}
        verdict = Verdict(graph, quiet_since, timeout, active_at, overdue)
        if overdue and (overdue.binding or not verdict.quiet >= suspicion):
            return verdict
        verdict = Verdict(graph, quiet_since, timeout, active_at)
        # An outsider needs watching for a while before it can be called stuck.
        visitors = [self.history.processes.get(pid) for pid in guests]
        watched = min((now - v.first_seen for v in visitors if v), default=timeout)
        is_unseen = any(v is None for v in visitors) and verdict.quiet < timeout + suspicion
        if not patience and (is_unseen or watched < suspicion):
            return None
        if verdict.quiet >= timeout:
            return verdict
        return (
            verdict
            if verdict.quiet >= SUSPICION_SECONDS and verdict.may_be_declared_early
            else None
        )


def _is_busy(scene: Scene, pid: int) -> bool:
    """A parent that has just started or reaped a child is still only waiting for it."""
    process = scene.history.processes[pid]
    main = process.main
    return main is not None and (main.sample.blocked is None or scene.now - main.woke_at < 1e-3)


def _guests(graph: Graph) -> set[int]:
    history = graph.scene.history
    pids = {target.pid for node in graph.nodes.values() for target in node.targets if target.pid}
    pids |= {*suppliers(graph), *history.outside_ranks}
    return {
        p
        for p in pids
        if p not in history.processes
        or (history.processes[p].sample.outside and history.processes[p].alive)
    }
