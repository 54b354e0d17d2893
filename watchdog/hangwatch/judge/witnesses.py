"""While a job works, one sign for each unit is enough, and most of it need not be read or judged.

After an assessment that found every unit at work, the watcher takes only pulses. A unit passes if
it has declared progress, if its witness shows work that no closer look could put in doubt, or if
it has only just come to rest. Anything else calls for a whole snapshot and an assessment, so this
can never lead to a verdict. It can only put off the next assessment.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from hangwatch.judge import schedule
from hangwatch.judge.job.units import Unit
from hangwatch.judge.judge import LONG_TIMEOUT, Assessment, Judge
from hangwatch.judge.progress.activity import DECLARED
from hangwatch.judge.progress.meter import Sign, latest
from hangwatch.judge.progress.standards import Place
from hangwatch.judge.records import ProcessHistory
from hangwatch.libraries.pytest import TEST_VARIABLE
from hangwatch.observe.model import Snapshot

# A smaller job costs no more to read whole.
FEWEST_PROCESSES = 4
# Everything is read and judged this often all the same: a share of the timeout, and at most.
_WHOLE_SHARE, _WHOLE_SECONDS = 0.5, 60.0


@dataclass
class _Followed:
    """A unit, the `places` of its members, and who last showed that it works."""

    unit: Unit
    places: dict[int, Place]
    witness: ProcessHistory
    sign: Sign


def _part(process: ProcessHistory) -> object:
    """What decides its role and its unit."""
    sample = process.sample
    variables = {name: text for name, text in sample.variables.items() if name != TEST_VARIABLE}
    # A worker's title may name its test.
    argv = () if process.pytest_state else sample.argv
    return variables, argv, sample.libraries, process.joined_group, sample.heartbeat is None


def _has_own_deadline(process: ProcessHistory) -> bool:
    beat, state = process.sample.heartbeat, process.pytest_state
    is_marked = state is not None and bool(state.timeout or state.stall_timeout)
    return is_marked or any(s.timeout is not None for s in (beat.sections if beat else ()))


def _has_idle_group(assessment: Assessment) -> bool:
    """It becomes a unit when it is given work, and only stacks show that."""
    busy = [group for unit in assessment.units if unit.kind != "job" for group in unit.groups]
    return any(all(group is not other for other in busy) for group in assessment.view.groups)


def _follow(assessment: Assessment, since: float) -> Iterator[_Followed]:
    for meter in assessment.meters:
        unit, own = meter.unit, meter.by_process
        witness = max(unit.live, key=lambda p: (own[p.pid].doubted_at, own[p.pid].sure.at))
        if own[witness.pid].doubted_at > since:
            yield _Followed(unit, meter.places, witness, assessment.signs[unit.key])


class Witnesses:
    """Stands in for `assessment` while nothing happens but work. Use it only if `is_possible`.

    In each turn: give the judge pulses; check `is_unchanged`; sample those `to_sample`; read the
    stacks of those `to_read`; and check `all_work`. A unit may rest for `longest_rest` seconds.
    If it `waits` after `to_sample`, begin the turn again in a moment.
    """

    def __init__(self, judge: Judge, assessment: Assessment, longest_rest: float) -> None:
        self._judge, self._history, self._view = judge, judge.history, assessment.view
        self._longest_rest = longest_rest
        self._assessed_at = self._passed_at = self._history.now
        self._live = self._history.live()
        self._parts = {process: (process.sample, _part(process)) for process in self._live}
        self._followed = list(_follow(assessment, self._assessed_at - longest_rest))
        self._doubted: list[_Followed] = []
        self.waits = False
        self._awake = self._were_awake = {p.pid for p in self._live if p.sample.state != "S"}
        self._runners = {unit.roots[0] for unit in assessment.units if unit.kind == "test"}
        settings = judge.settings
        shortest = min(settings.stall_timeout, settings.heartbeat_timeout or math.inf)
        self._whole_at = self._assessed_at + min(_WHOLE_SHARE * shortest, _WHOLE_SECONDS)
        self.is_possible = (
            len(self._live) >= FEWEST_PROCESSES
            and 0 < len(self._followed) == len(assessment.units)
            and not (assessment.graphs or assessment.guests or _has_idle_group(assessment))
            and not any(t.is_coarse for p in self._live for t in p.sample.threads[:1])
            and self.is_unchanged
        )

    @property
    def signs(self) -> dict[tuple[object, ...], Sign]:
        """By the keys that the units had in the assessment."""
        return {each.unit.key: each.sign for each in self._followed}

    def sign_of(self, unit: Unit) -> Sign | None:
        """For a unit as it is now, which may have gone on to another test."""
        return next((f.sign for f in self._followed if f.unit.roots == unit.roots), None)

    @property
    def is_due(self) -> bool:
        """Whether it is time for an assessment, even if all goes well."""
        return self._history.now >= self._whole_at

    def _is_settled(self, process: ProcessHistory) -> bool:
        """Whether a pulse shows all that can change its part. Only a sample shows a test without
        the plugin, or the number of a rank that dies before it joins its group."""
        if role := self._view.pytest_roles.get(process.pid):
            children = self._history.children(process)
            only_directs = role == "controller" and not self._runners.isdisjoint(children)
            return only_directs or process.pytest_state is not None
        return process.joined_group or not process.sample.python

    def to_feel(self) -> dict[int, list[int]]:
        """The processes for which a pulse is enough, each with the threads whose work can count."""
        return {
            process.pid: [tid for tid, thread in process.threads.items() if not thread.housekeeping]
            for process in self._live
            if self._is_settled(process)
        }

    def _has_a_lasting_test(self, runner: ProcessHistory) -> bool:
        """The judge must begin to count the time that it loses, and later look up its limit."""
        now, since = self._history.now, runner.test_since
        is_new = self._assessed_at < since and now - since >= self._longest_rest
        return is_new or now - since >= LONG_TIMEOUT / 2

    def _may_miss_a_beat(self, process: ProcessHistory) -> bool:
        settings = self._judge.settings
        due_at = process.beat_at + (settings.heartbeat_timeout or settings.stall_timeout)
        return self._assessed_at < due_at < self._history.now + 2 * self._longest_rest

    def _needs_the_judge(self, process: ProcessHistory) -> bool:
        sample, part = self._parts[process]
        if process.sample.cpu_ns != sample.cpu_ns and _part(process) != part:
            return True
        has_a_test = bool(process.test) and process.pid in self._view.pytest_roles
        if has_a_test and process not in self._runners:
            return True
        # Without the plugin, it takes assessments to time a test.
        if has_a_test and (process.pytest_state is None or self._has_a_lasting_test(process)):
            return True
        return self._may_miss_a_beat(process) or _has_own_deadline(process)

    @property
    def is_unchanged(self) -> bool:
        """Whether the units are still the same, and no deadline is near."""
        return not any(map(self._needs_the_judge, self._live))

    def _has_declared(self, each: _Followed) -> bool:
        for process in each.unit.live:
            for kind in DECLARED & process.marks.keys():
                each.sign = latest(each.sign, Sign(process.marks[kind], kind, process))
        return each.sign.at > self._passed_at

    def _is_recent(self, each: _Followed) -> bool:
        """Whether its sign came with the last turn, or the pulses just before an assessment."""
        return each.sign.at > self._passed_at - schedule.QUIET_SECONDS

    def _has_just_come_to_rest(self, each: _Followed) -> bool:
        """A loop that polls is looked at at once, since its first look counts as progress."""
        return self._is_recent(each) and all(
            process.pid not in self._awake
            and (process.pid in self._were_awake or process.main.ran_at <= self._passed_at)
            for process in each.unit.live
            if process.main
        )

    def to_sample(self, pulses: Snapshot) -> list[int]:
        """The witnesses that are needed, unless they were sampled along with the `pulses`."""
        sampled = {sample.pid for sample in pulses.processes}
        self._awake = {pulse.pid for pulse in pulses.pulses if pulse.is_awake}
        self._awake |= {sample.pid for sample in pulses.processes if sample.state != "S"}
        undeclared = (each for each in self._followed if not self._has_declared(each))
        self._doubted = [each for each in undeclared if not self._has_just_come_to_rest(each)]
        # A test that is caught awake is often about to end, and a pulse costs far less than a look.
        self.waits = not self.waits and any(
            each.sign.activity in DECLARED and self._is_recent(each) for each in self._doubted
        )
        return [each.witness.pid for each in self._doubted if each.witness.pid not in sampled]

    def _shows_work(self, each: _Followed) -> bool:
        meter = self._judge.meter(self._view.at_present(), each.unit)
        meter.places = each.places
        progress = self._judge.meter_one(meter, each.witness)
        each.sign = latest(each.sign, progress.sign)
        return progress.doubted_at > self._passed_at

    def to_read(self) -> list[int]:
        """Counters alone are trusted no longer than the judge would trust them."""
        now, timeout = self._history.now, self._judge.settings.stall_timeout
        # A fresh state spares the assessment that follows a look, and so a second assessment.
        since = now if self.is_due else now - schedule.stack_interval(timeout)
        self._doubted = [
            each
            for each in self._doubted
            if schedule.is_stale(each.witness, since) or not self._shows_work(each)
        ]
        return [each.witness.pid for each in self._doubted if schedule.is_stale(each.witness, now)]

    def all_work(self) -> bool:
        has_passed = all(map(self._shows_work, self._doubted))
        self._passed_at, self._were_awake = self._history.now, self._awake
        return has_passed
