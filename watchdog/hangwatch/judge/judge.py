"""Feeds observations to the history, asks for closer looks, and gives verdicts."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from hangwatch.config.settings import Settings
from hangwatch.judge import deadlines, schedule
from hangwatch.judge.history import History
from hangwatch.judge.job.units import Unit, find_units
from hangwatch.judge.job.view import JobView
from hangwatch.judge.progress import dependencies
from hangwatch.judge.progress.activity import Activity
from hangwatch.judge.progress.meter import Meter, Progress, Sign, certainly, for_now, latest
from hangwatch.judge.progress.standards import Place
from hangwatch.judge.records import NEVER, ProcessHistory
from hangwatch.judge.schedule import Wanted
from hangwatch.judge.verdict import Verdict
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.observe.inside_model import Baseline
from hangwatch.observe.model import Look, Request, Snapshot

# How long a unit is quiet before the first close look, and before a certain hang is declared.
SUSPICION_SECONDS = 8.0
SUSPICION_SHARE = 0.6
LONG_TIMEOUT = 60.0
# Under a long timeout the last look is taken this much early, so that it delays no verdict.
_LEAD_SECONDS = 3.0
_RECENT_SECONDS = 2.5


@dataclass
class _Memory:
    """What cannot be worked out again from the history alone."""

    held_until: float = NEVER
    quiet_until: float = NEVER
    # When a certain hang was last left to a timeout of its own.
    deferred_at: float = NEVER
    # Threads and guests come and go, but the work that they did still counts.
    sure: Sign = field(default_factory=Sign)
    outside: Sign = field(default_factory=Sign)
    clock: deadlines.HistoryClock = field(default_factory=deadlines.HistoryClock)


@dataclass
class Assessment:
    """`request` is to be answered before the verdicts are complete. `guests` are processes
    outside the job whose work matters to it. `graphs` are of the units under suspicion, and
    `due_at` is when the next stall timeout ends. `signs` say why each unit counts as alive.
    `late` has the tests that are far beyond their history, and `meters` what each member did."""

    view: JobView
    units: list[Unit]
    request: Request
    verdicts: list[Verdict] = field(default_factory=list)
    graphs: list[UnitGraph] = field(default_factory=list)
    signs: dict[tuple[object, ...], Sign] = field(default_factory=dict)
    overdue: set[tuple[object, ...]] = field(default_factory=set)
    guests: set[int] = field(default_factory=set)
    due_at: float = math.inf
    late: dict[tuple[object, ...], deadlines.Late] = field(default_factory=dict)
    meters: list[Meter] = field(default_factory=list)

    @cached_property
    def progress(self) -> dict[tuple[object, ...], float]:
        return {key: sign.at for key, sign in self.signs.items()}


class Judge:
    """Its owner fills in `baselines`: the history of each running test, by its unit's key."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        timeout = min(settings.stall_timeout, settings.heartbeat_timeout or settings.stall_timeout)
        gap = max(timeout / 2, 4 * schedule.stack_interval(timeout))
        self.history = History(longest_step=min(max(timeout / 3, 1.0), 3.0), longest_gap=gap)
        self.baselines: dict[tuple[object, ...], Baseline | None] = {}
        self._memories: dict[tuple[object, ...], _Memory] = {}
        self._metered: dict[ProcessHistory, Progress] = {}

    def learn(self, observation: Snapshot | Look) -> None:
        if isinstance(observation, Snapshot):
            self.history.add_snapshot(observation)
        else:
            self.history.add_look(observation)

    def meter(self, view: JobView, unit: Unit) -> Meter:
        return Meter(view, unit, self.settings.ignore, self._metered)

    def meter_one(self, meter: Meter, process: ProcessHistory) -> Progress:
        """Between assessments. It is remembered, since the process may be gone by the next."""
        progress = meter.of_process(process, meter.places.get(process.pid, Place.ASIDE))
        self._metered[process] = progress
        return progress

    def assess(self, timeout: float | None = None, *, last_chance: bool = False) -> Assessment:
        """`timeout` replaces every unit's stall timeout. With `last_chance`, no more can be
        observed, and verdicts rest on what is known."""
        view, wanted = JobView(self.history), Wanted()
        units = find_units(view)
        result = Assessment(view, units, Request(), guests=set(self.history.outside_ranks))
        self._memories = {unit.key: self._memories.get(unit.key, _Memory()) for unit in units}
        known = set(self.history.processes.values())
        self._metered = {p: seen for p, seen in self._metered.items() if p in known}
        for unit in [] if self.history.suspended else units:
            result.meters.append(meter := self.meter(view, unit))
            memory, baseline = self._memories[unit.key], self.baselines.get(unit.key)
            check = _UnitCheck(meter, self.settings, memory, timeout, baseline)
            self._metered |= {process: meter.by_process[process.pid] for process in unit.live}
            is_ready = check.examine(wanted) or last_chance
            if is_ready and (verdict := check.verdict()):
                result.verdicts.append(verdict)
            result.signs[unit.key] = check.sign
            result.guests |= check.guests
            result.graphs += filter(None, [check.graph])
            if (due_at := check.quiet_since + check.timeout) > view.now:
                result.due_at = min(result.due_at, due_at)
            if check.overdue:
                result.overdue.add(unit.key)
            if check.late:
                result.late[unit.key] = replace(check.late, has_worked_since=check.works_on)
        result.request = wanted.request()
        return result


def _has_yet_to_notice(process: ProcessHistory, now: float) -> bool:
    """We have ended what it waits for, but it has not yet woken from its sleep to see that."""
    main = process.main
    if main is None or now - process.released_at > LONG_TIMEOUT:
        return False
    blocked = main.sample.blocked
    return main.woke_at <= process.released_at and blocked is not None and blocked.call == "sleep"


class _UnitCheck:
    """One unit at one moment. It has a graph only if it is under suspicion."""

    def __init__(
        self,
        meter: Meter,
        settings: Settings,
        memory: _Memory,
        timeout: float | None,
        baseline: Baseline | None,
    ) -> None:
        view, unit, now = meter.view, meter.unit, meter.now
        self.meter, self.now, self.is_hurried = meter, now, timeout is not None
        self._memory = memory
        self.stall_timeout = deadlines.stall_timeout(unit, settings)
        self.timeout = timeout or self.stall_timeout
        self.suspicion = min(SUSPICION_SECONDS, SUSPICION_SHARE * self.timeout)
        if meter.is_held:
            memory.held_until = now
        is_unaware = any(_has_yet_to_notice(root, now) for root in unit.roots)
        if is_unaware or deadlines.may_be_quiet(unit):
            memory.quiet_until = now
        released_at = max(root.released_at for root in unit.roots)
        excused = max(memory.held_until, memory.quiet_until, released_at)
        self.progress = meter.of_members()
        self.progress.add(for_now(Sign(excused, Activity.HELD)))
        self.progress.add(certainly(memory.sure))
        memory.sure = self.progress.sure
        self.late = memory.clock.check(view, unit, settings, baseline, memory.held_until)
        self.overdue = deadlines.overdue(
            view,
            unit,
            settings,
            held_until=memory.held_until,
            quiet_until=memory.quiet_until,
            late=self.late,
        )
        self.sign = self.progress.sign
        self.graph: UnitGraph | None = None
        self.guests: set[int] = set()
        if self.overdue or now - self.progress.doubted_at >= self.suspicion:
            late = self.overdue.process if self.overdue else None
            self.graph = UnitGraph(view, unit, self._working() if late else (), focus=late)
            self.guests = dependencies.guests(self.graph)
            outside = dependencies.progress_of(meter, self.graph)
            clear = outside.sign if outside.doubted_at == outside.at else outside.sure
            memory.outside = latest(memory.outside, clear)
            self.sign = latest(self.sign, latest(outside.sign, memory.outside))
        self.quiet_since, self._outside_at = self.sign.at, memory.outside.at

    @property
    def works_on(self) -> bool:
        """Whether a late test has made progress since, of a kind that no closer look can undo."""
        sure_at = max(self.progress.doubted_at, self._outside_at)
        return self.late is not None and sure_at >= self.late.at

    def _working(self) -> set[int]:
        """The pids that are at work now. Having just started or reaped a child does not count."""
        recent = (
            p
            for p in self.meter.unit.live
            if self.now - self.meter.by_process[p.pid].at < _RECENT_SECONDS
        )
        return {
            process.pid
            for process in recent
            if (main := process.main) and (main.sample.blocked is None or main.woke_at == self.now)
        }

    def examine(self, wanted: Wanted) -> bool:
        """Add what is still to be looked at. True if there is nothing."""
        if stacks := schedule.stacks_to_read(self.meter, self.progress, self.timeout):
            wanted.stacks |= stacks
            return False
        doubted_at = self.progress.doubted_at
        share = max(self.timeout * schedule.TRACE_SHARE, schedule.QUIET_SECONDS)
        since = self.now - min(share, self.suspicion)
        if doubted_at <= since and (samples := schedule.threads_to_sample(self.meter, since)):
            wanted.samples |= samples
            return False
        # The unit's own timeout, since a hurried look is no reason to disturb it.
        has_timed_out = self.now - doubted_at >= self.stall_timeout
        has_timed_out |= bool(self.overdue and self.overdue.binding)
        if self.now - doubted_at >= self.timeout * schedule.TRACE_SHARE:
            schedule.trace_doubts(
                self.meter, self.graph, self.timeout, wanted, has_timed_out=has_timed_out
            )
        if self.graph is None:
            return True
        # Everything is read once on suspicion, and again whenever a verdict falls due.
        last = self.timeout - (_LEAD_SECONDS if self.timeout >= LONG_TIMEOUT else 0)
        due = [doubted_at + self.suspicion, doubted_at + last, self.quiet_since + last]
        due += [self.overdue.at] if self.overdue else []
        since = max((time for time in due if time <= self.now), default=self.now)
        return not schedule.close_look(
            self.graph, since, self.stall_timeout, wanted, has_timed_out=has_timed_out
        )

    def _has_watched_outsiders(self) -> bool:
        """Whether the awaited outsiders have been sampled long enough to be called stuck."""
        known = self.meter.view.history.processes
        if any(
            self.now - known[pid].first_seen < self.suspicion for pid in self.guests & known.keys()
        ):
            return False
        # One that cannot be sampled at all is not waited for without end.
        return (
            self.guests <= known.keys()
            or self.now - self.quiet_since >= self.timeout + self.suspicion
        )

    def verdict(self) -> Verdict | None:
        if self.graph is None:
            return None
        quiet, overdue = self.now - self.quiet_since, self.overdue
        active_at = {pid: own.at for pid, own in self.meter.by_process.items()}
        # Beats that stopped with no deadline set matter only while the unit otherwise works.
        if overdue and (overdue.binding or quiet < self.suspicion):
            return Verdict(self.graph, self.quiet_since, self.timeout, active_at, overdue)
        if not (self.is_hurried or self._has_watched_outsiders()):
            return None
        verdict = Verdict(self.graph, self.quiet_since, self.timeout, active_at)
        return verdict if quiet >= self.timeout or self._is_due_early(verdict) else None

    def _is_due_early(self, verdict: Verdict) -> bool:
        """A wait that times out goes through calls with no timeout, and may be caught in one."""
        if verdict.quiet < SUSPICION_SECONDS:
            return False
        if verdict.is_certain and verdict.gives_up_in_time:
            self._memory.deferred_at = self.now
        has_settled = self.now - self._memory.deferred_at >= SUSPICION_SECONDS
        return has_settled and verdict.may_be_declared_early
