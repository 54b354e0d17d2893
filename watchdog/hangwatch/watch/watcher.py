"""One step of watching a job: observe, judge, and hand the verdicts to the cases."""

import time
from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING

from hangwatch.config.settings import Settings
from hangwatch.explain.driver import fault_text
from hangwatch.explain.pace import pace_text
from hangwatch.incident.model import Action
from hangwatch.judge.decision import Decision, Reason
from hangwatch.judge.job.units import Unit, find_units
from hangwatch.judge.job.view import JobView
from hangwatch.judge.judge import LONG_TIMEOUT, SUSPICION_SECONDS, Assessment, Judge
from hangwatch.judge.progress.meter import Sign
from hangwatch.judge.records import ProcessHistory
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.observe.channel import Channel
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.model import Look, Request, Snapshot
from hangwatch.observe.observer import Observer
from hangwatch.observe.origin import Origin
from hangwatch.watch.case import Key, Stall
from hangwatch.watch.cases import Cases, Restraint
from hangwatch.watch.job_reporter import JobReporter
from hangwatch.watch.last_words import LastWords
from hangwatch.watch.late_tests import Durations, LateTests
from hangwatch.watch.profiler import Profiler
from hangwatch.watch.pulses import Pulses
from hangwatch.watch.reporter import Reporter
from hangwatch.watch.snapshots import Snapshots
from hangwatch.watch.stopwatch import Stopwatch
from hangwatch.watch.sweep import sweep

if TYPE_CHECKING:
    from hangwatch.watch.fleet.reporting import Fleet

INTERVAL = 1.0
SHORT_INTERVAL = 0.25
# A hang is reported up to this much later, since it may begin just after a sample.
RELAXED_INTERVAL = 2.5
# Leaves time for two full samples before the first close look.
_RELAXED_QUIET = SUSPICION_SECONDS - 2 * RELAXED_INTERVAL
# A rank can crash within a second or two of its start, and must have been seen by then.
NEWCOMER_SECONDS = 2.0
_MAX_LOOKS_PER_STEP = 5
_LAST_LOOK_SECONDS = 1.0


class Watcher:
    """Call `step` again after the delay that it returns, and `finish` once `is_over`.

    `tracer_pid` is whom the job is asked to permit under Yama, or 0 for nobody. `ledger` is the
    file that pytest is asked to write. `listener` is given every observation, which is all that a
    replay needs. `stalls` are the verdicts of the last `assessment` that the hub lets stand.
    `durations` is the tests' history, if it is not to come from ledgers.
    """

    def __init__(
        self,
        lineage: Lineage,
        origin: Origin,
        settings: Settings,
        reporter: Reporter,
        *,
        restraint: Restraint,
        tracer_pid: int,
        ledger: str | None,
        listener: Callable[[Snapshot | Look], None] | None = None,
        durations: Durations | None = None,
    ) -> None:
        self.settings, self.observer = settings, Observer(lineage, origin)
        self.reporter = JobReporter(reporter, self.observer.secrets)
        self.judge = Judge(settings)
        self.stopwatch = Stopwatch(lineage.root.start)
        self.profiler = Profiler(self.observer, self.judge.history, self.stopwatch)
        self.snapshots = Snapshots(
            self.observer, settings, self.reporter, self.profiler, self.stopwatch
        )
        self.cases = Cases(
            self.observer, settings, self.reporter, restraint, self.snapshots.add_to_stall
        )
        self._last_words = LastWords(self)
        self._pulses = Pulses(self.observer, self.judge, self._learn)
        self._late_tests = LateTests(
            settings, self.judge, self.observer, self.reporter, reporter.folder, ledger, durations
        )
        self.assessment: Assessment | None = None
        self.stalls: list[Stall] = []
        self._tracer_pid, self._ledger, self._listener = tracer_pid, ledger, listener
        self._greeted: dict[int, Channel] = {}
        self._joined: set[ProcessHistory] = set()
        self._grace_ends_at = 0.0
        self._is_relaxed = self._has_warned_of_driver = False
        self._fleet: Fleet | None = None
        if reporter.hub:
            from hangwatch.watch.fleet import reporting

            self._fleet = reporting.Fleet(
                reporter.hub, self.observer, settings, self.reporter, self.cases, self.look
            )

    @property
    def is_over(self) -> bool:
        return self.observer.lineage.root.pid not in self.observer.lineage.members

    @property
    def awaiting_peers(self) -> Container[Key]:
        """The units that wait for a working rank on another node, and so are not stalled."""
        return self._fleet.awaiting if self._fleet else ()

    def present(self) -> tuple[JobView, list[tuple[Unit, Sign | None]]]:
        """Each unit with its last sign of progress, by the last step or pulse."""
        if witnesses := self._pulses.witnesses:
            view = JobView(self.judge.history)
            return view, [(unit, witnesses.sign_of(unit)) for unit in find_units(view)]
        if (last := self.assessment) is None:
            return JobView(self.judge.history), []
        return last.view, [(unit, last.signs.get(unit.key)) for unit in last.units]

    def pace_text(self, view: JobView, unit: Unit) -> str | None:
        """None until it has been glimpsed."""
        if self.profiler.profiles.keys().isdisjoint(unit.live):
            return None
        return pace_text(self.snapshots.pace(view, unit))

    def _learn(self, observation: Snapshot | Look) -> None:
        self.judge.learn(observation)
        if self._listener:
            self._listener(observation)

    def sample(self) -> None:
        guests = self.assessment.guests if self.assessment else ()
        self._pulses.end()
        self.stopwatch.wake()
        snapshot = self.observer.snapshot(guests, lightly=self._is_relaxed)
        self._learn(snapshot)
        self.stopwatch.lap(is_suspended=self.judge.history.suspended)
        self.profiler.follow()
        if snapshot.driver and not self._has_warned_of_driver:
            self._has_warned_of_driver = True
            self.reporter.warn(fault_text(snapshot.driver))
        readers, greeted = self.observer.readers, {}
        for process in snapshot.processes:
            if not process.outside and (channel := readers[process.pid].channel):
                greeted[process.pid] = channel
                if self._greeted.get(process.pid) is not channel:
                    can_see_us = process.inner_pid == process.pid
                    channel.greet(
                        self._tracer_pid if can_see_us else 0, self._ledger if can_see_us else None
                    )
        self._greeted = greeted

    def look(self, request: Request, deadline: float | None = None) -> None:
        self._learn(self.observer.look(request, deadline))

    def _number_ranks(self) -> None:
        """Some have their number only in a local, and the judge need not read one that works."""
        view = self.assessment.view if self.assessment else None
        joined = {p for p in self.judge.history.live() if p.joined_group and p.sample.python}
        unread = (p.pid for p in joined - self._joined if view is None or view.rank(p) is None)
        self._joined, pids = joined, tuple(unread)
        if pids:
            self.look(Request(stacks=pids))

    def assess(
        self, timeout: float | None = None, deadline: float | None = None
    ) -> tuple[Assessment, set[int]]:
        """Sample and judge, looking closer as the judge asks. `timeout` replaces the stall timeout.

        Also returns who was looked at closely: that takes time, so verdicts on them wait for the
        next sample.
        """
        self.sample()
        examined: set[int] = set()
        self._number_ranks()
        self.assessment = self.judge.assess(timeout)
        for _ in range(_MAX_LOOKS_PER_STEP):
            if not (request := self.assessment.request):
                break
            self.look(request, deadline)
            examined.update(request.native, request.survey)
            self.assessment = self.judge.assess(timeout)
        self.profiler.attend_to(self.assessment.units)
        self.snapshots.lulls.follow(self.assessment.progress, self.judge.history.now)
        # A verdict under another timeout says nothing that the other nodes could rely on.
        if self._fleet and timeout is None:
            self.stalls = self._fleet.weigh(self.assessment, examined)
        else:
            self.stalls = [Stall(verdict) for verdict in self.assessment.verdicts]
        return self.assessment, examined

    def step(self) -> float:
        self.stopwatch.wake()
        if self._last_words.next_in() <= 0 or not self._pulses.take():
            return self._whole_step()
        self.stopwatch.lap(is_suspended=False)
        self.profiler.follow()
        if witnesses := self._pulses.witnesses:
            progress = {key: sign.at for key, sign in witnesses.signs.items()}
            self.snapshots.lulls.follow(progress, self.judge.history.now)
            self.profiler.glimpse_due()
        return self._rest(RELAXED_INTERVAL if witnesses and not witnesses.waits else SHORT_INTERVAL)

    def _rest(self, delay: float) -> float:
        delay = min(delay, max(self._last_words.next_in(), SHORT_INTERVAL))
        self.stopwatch.rest(delay)
        return delay

    def _whole_step(self) -> float:
        assessment, examined = self.assess()
        self._follow(assessment)
        # Ending the unit that holds the culprit may be all that the others need.
        for stall in sorted(self.stalls, key=lambda stall: not stall.verdict.has_own_culprit):
            if self._is_fresh(stall.verdict.graph, examined) and self.cases.handle(stall):
                return 0  # Ending takes time too, in which the other units may have gone on.
        if self._last_words.keep_time(assessment):
            return 0
        for unit, words in self._late_tests.newly_late(assessment):
            self._last_words.snapshot_overdue(assessment.view, [unit], unit.live, words)
        self.profiler.glimpse_due()
        delay = self._delay(assessment)
        self._is_relaxed = delay == RELAXED_INTERVAL
        delay = self._rest(delay)
        if examined or self.cases.is_busy:
            return SHORT_INTERVAL
        # The hub expects a report from every step.
        if self._is_relaxed and not (
            self.cases.has_open or (self._fleet and self._fleet.has_parts)
        ):
            self._pulses.begin(assessment, _RELAXED_QUIET)
        return delay

    def _follow(self, assessment: Assessment) -> None:
        self.cases.follow(assessment, self._fleet.stalled if self._fleet else ())

    def _is_fresh(self, graph: UnitGraph, examined: set[int]) -> bool:
        """Whether none of the graph's processes was examined since the sample.

        Newcomers do not count, or a loop that starts programs would put its deadline off.
        """
        involved = (*graph.unit.live, *(node.process for node in graph.nodes.values()))
        return examined.isdisjoint(p.pid for p in involved if p.first_seen < graph.view.now)

    def _delay(self, assessment: Assessment) -> float:
        history, settings = self.judge.history, self.settings
        if any(
            history.now - process.first_seen < NEWCOMER_SECONDS and process.pid != history.root
            for process in history.live()
            if process.sample.python and process.pid not in assessment.view.pytest_roles
        ):
            return SHORT_INTERVAL
        limits = (settings.stall_timeout, settings.heartbeat_timeout, settings.fixed_test_timeout)
        shortest = min(filter(None, limits))
        quiet = history.now - min(assessment.progress.values(), default=history.now)
        left = assessment.due_at - history.now
        if quiet < _RELAXED_QUIET and shortest >= LONG_TIMEOUT and left > LONG_TIMEOUT / 2:
            return RELAXED_INTERVAL
        usual = min(INTERVAL, shortest / 10)
        # One step lands on the timeout, and none is so short that its rates mean nothing.
        return max(left if left < usual + SHORT_INTERVAL else usual, SHORT_INTERVAL)

    def record_cancellation(self, signal_name: str, seconds: float) -> None:
        """Record every unit before it is disturbed, looking for at most `seconds`."""
        self._last_words.record_cancellation(signal_name, seconds)
        self.cases.updates.overruled(Decision(True, Reason.CANCELLED, signal_name))
        self._grace_ends_at = time.monotonic() + self.settings.cancel_grace

    def finish(self, cancelled_by: str | None = None, cleared: Sequence[Action] = ()) -> None:
        """Deal with what the job left.

        `cancelled_by` names the signal, and `cleared` is what it then took to end the job.
        """
        everything: Decision | None = Decision(True, Reason.CANCELLED, cancelled_by)
        if not cancelled_by:
            self.sample()
            self._follow(self.judge.assess())
            everything = Decision(True, Reason.JOB_ENDED) if self.cases.ended_job else None
        swept = sweep(
            self.observer,
            self.judge,
            self.settings,
            self.reporter,
            self.cases.updates,
            everything=everything,
            grace_left=self._grace_ends_at - time.monotonic() if cancelled_by else None,
        )
        if cancelled_by and everything:
            self.cases.close_cancelled(everything, [*cleared, *swept])
        if self._fleet and self._fleet.has_parts:
            self.sample()  # So that the hub learns of the ranks that the sweep ended.

    def take_last_look(self) -> None:
        """In place of `finish`, where orphans are dealt with elsewhere.

        A reported test may have recovered just before its job ended.
        """
        self._follow(self.assess(deadline=_LAST_LOOK_SECONDS)[0])

    def close(self) -> None:
        if self._fleet and self._fleet.has_parts:
            self._fleet.hand_over(self.judge.assess())
        self._late_tests.close()
        self.observer.close()
