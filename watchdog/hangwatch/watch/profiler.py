"""Glimpses a job's Python processes while it works, within a small share of one core.

A job may be gone by the time that anybody asks where it was, and a slow step is longer than the
moment that a cancelled job can be kept waiting.
"""

import math
import random
import time
from collections import deque
from collections.abc import Iterable

from hangwatch.judge.history import History
from hangwatch.judge.job.units import Unit
from hangwatch.judge.pace.profile import Profile
from hangwatch.judge.records import ProcessHistory
from hangwatch.libraries.pacing import is_import
from hangwatch.observe.observer import Observer
from hangwatch.observe.stack_model import Glimpse
from hangwatch.watch.stopwatch import Stopwatch

CPU_SHARE, _EAGER_CPU_SHARE = 0.001, 0.25
# What may be spent at once: reading a program's code for the first time takes far longer.
_SAVINGS_SECONDS = 0.3
# Nor may one such glimpse use up those of the next minute.
_MOST_DEBT_SECONDS = 0.01
# Most tests and helper programs are over before their first glimpse.
_YOUNGEST_SECONDS = 0.5
# Nor is a test until it has run twice as long as any of its worker's last few, or this long.
_RECENT_TESTS, _OLDEST_UNSEEN_SECONDS = 8, 6.0
_SHORTEST_GAP, _LONGEST_GAP, _GLIMPSES_IN_A_LIFE = 0.25, 2.5, 40
_EAGER_GAP = 0.1
_BURST_ROUNDS, _BURST_GAP = 20, 0.012
_MAX_PROFILED = 256
_RETRY_SECONDS = 60.0


class Profiler:
    """With `is_eager`, it spends far more. `unreadable` are those of which it gets none."""

    def __init__(self, observer: Observer, history: History, stopwatch: Stopwatch) -> None:
        self.profiles: dict[ProcessHistory, Profile] = {}
        self.unreadable: set[ProcessHistory] = set()
        self.is_eager = False
        self._observer, self._history, self._stopwatch = observer, history, stopwatch
        self._work: dict[ProcessHistory, tuple[object, float]] = {}
        self._due: dict[ProcessHistory, float] = {}
        self._bystanders: set[ProcessHistory] = set()
        self._lengths: dict[ProcessHistory, deque[float]] = {}
        self._savings, self._saved_at = _SAVINGS_SECONDS, time.monotonic()

    def follow(self) -> None:
        """Call after each sample. A new test begins a new profile."""
        now, known, self._work = self._stopwatch.read(), self._work, {}
        live = (p for p in self._history.live() if p.sample.python and not p.sample.outside)
        for process in [p for p in live if not p.is_infrastructure][:_MAX_PROFILED]:
            work = process.attempt if process.test else None
            if (earlier := known.get(process)) and earlier[0] == work:
                self._work[process] = earlier
            else:
                ended = now - earlier[1] if earlier and earlier[0] else None
                self._work[process] = work, now
                self._due[process] = now + self._first_gap(process, ended)
                self.profiles.pop(process, None)
        self.unreadable &= self._work.keys()
        self._lengths = {p: lengths for p, lengths in self._lengths.items() if p in self._work}
        self._due = {process: self._due[process] for process in self._work}
        self.profiles = {p: profile for p, profile in self.profiles.items() if p in self._work}

    def attend_to(self, units: Iterable[Unit]) -> None:
        """Call after each assessment. No pace is told of the others, such as xdist's controller."""
        self._bystanders = self._work.keys() - {p for unit in units for p in unit.members}

    def _first_gap(self, process: ProcessHistory, ended: float | None) -> float:
        """`ended` is how long its last test was seen to run, if that has just ended."""
        if ended is not None:
            self._lengths.setdefault(process, deque(maxlen=_RECENT_TESTS)).append(ended)
        longest = 0.0 if self.is_eager else max(self._lengths.get(process, ()), default=0.0)
        return min(2 * longest + _YOUNGEST_SECONDS, _OLDEST_UNSEEN_SECONDS)

    def _may_spend_in(self) -> float:
        now, share = time.monotonic(), _EAGER_CPU_SHARE if self.is_eager else CPU_SHARE
        earned, self._saved_at = (now - self._saved_at) * share, now
        self._savings = min(max(self._savings, -_MOST_DEBT_SECONDS) + earned, _SAVINGS_SECONDS)
        return max(-self._savings, 0) / share

    def next_in(self) -> float:
        """The seconds until `glimpse_due` has something to do."""
        due_at = min(self._waiting().values(), default=math.inf)
        return max(due_at - self._stopwatch.read(), self._may_spend_in(), 0)

    def _waiting(self) -> dict[ProcessHistory, float]:
        due = () if self._history.suspended else self._due.items()
        return {process: at for process, at in due if process not in self._bystanders}

    def _pacemaker(self) -> ProcessHistory | None:
        """Among many ranks each is seldom seen, so one goes first now and then, to be timed."""
        for process, profile in self.profiles.items():
            if process.joined_group and (loops := profile.loops.telling()):
                gap = _LONGEST_GAP if loops[0].step_seconds else 2 * _SHORTEST_GAP
                return process if self._stopwatch.read() - profile.seen_at >= gap else None
        return None

    def glimpse_due(self) -> None:
        # Those that are nearly due come along, so that we wake less often.
        until = self._stopwatch.read() + _EAGER_GAP / 2
        due = [process for process, at in self._waiting().items() if at <= until]
        pacemaker = self._pacemaker() if due and not self._may_spend_in() else None
        for process in sorted(due, key=lambda p: (p is not pacemaker, self._due[p])):
            if self._may_spend_in():
                return
            started = time.thread_time()
            self._glimpse(process)
            self._savings -= time.thread_time() - started

    def _gap(self, glimpse: Glimpse | None, age: float) -> float:
        """An import meets new code at every glimpse, which is dear and says little."""
        frames = glimpse.strands[0].frames if glimpse and glimpse.strands else None
        if frames is None or any(is_import(frame.file) for frame in frames):
            return _LONGEST_GAP
        usual = min(max(age / _GLIMPSES_IN_A_LIFE, _SHORTEST_GAP), _LONGEST_GAP)
        return _EAGER_GAP if self.is_eager else usual

    def _glimpse(self, process: ProcessHistory) -> None:
        # So that a process on which this fails does not fail the next step too.
        self._due[process] = self._stopwatch.read() + _RETRY_SECONDS
        glimpse, now = self._observer.glimpse(process.pid), self._stopwatch.read()
        (self.unreadable.discard if glimpse else self.unreadable.add)(process)
        # A fixed gap could keep time with the job's steps, and always find it on one line.
        self._due[process] = now + self._gap(
            glimpse, now - self._work[process][1]
        ) * random.uniform(0.6, 1.4)
        if glimpse and glimpse.strands and process in self.profiles:
            self.profiles[process].see(glimpse, process.command, now)
        elif glimpse and glimpse.strands:
            self.profiles[process] = Profile(glimpse, process.command, now)

    def glimpse_now(self, processes: Iterable[ProcessHistory], until: float) -> None:
        """Once each, the longest unseen first, for as long as the monotonic `until` allows."""
        known = (process for process in processes if process in self._work)
        for process in sorted(known, key=self.seen_at):
            if time.monotonic() >= until:
                return
            self._glimpse(process)

    def burst(self, processes: list[ProcessHistory], until: float) -> None:
        """As `glimpse_now`, over and over."""
        for _ in range(_BURST_ROUNDS):
            self.glimpse_now(processes, until)
            if time.monotonic() + _BURST_GAP >= until or not self._work:
                return
            time.sleep(_BURST_GAP * random.uniform(0.6, 1.4))

    def seen_at(self, process: ProcessHistory) -> float:
        return self.profiles[process].seen_at if process in self.profiles else -1.0
