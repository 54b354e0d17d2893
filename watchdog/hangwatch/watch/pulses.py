"""The turns between two steps of a job that plainly works. `judge.witnesses` has the rules."""

from collections.abc import Callable

from hangwatch.judge.judge import Assessment, Judge
from hangwatch.judge.witnesses import Witnesses
from hangwatch.observe.model import Look, Request, Snapshot
from hangwatch.observe.observer import Observer

_MOST_STEPS_LEFT_OUT = 8


class Pulses:
    """There are `witnesses` while pulses may take the place of steps.

    `learn` is given each observation.
    """

    def __init__(
        self, observer: Observer, judge: Judge, learn: Callable[[Snapshot | Look], None]
    ) -> None:
        self.witnesses: Witnesses | None = None
        self._observer, self._judge, self._learn = observer, judge, learn
        self._failures = self._steps_to_wait = 0

    def begin(self, assessment: Assessment, longest_rest: float) -> None:
        """After a step that left no doubt."""
        if self._steps_to_wait:
            self._steps_to_wait -= 1
        elif (witnesses := Witnesses(self._judge, assessment, longest_rest)).is_possible:
            self.witnesses = witnesses

    def end(self) -> None:
        self.witnesses = None

    def take(self) -> bool:
        """False if the job has changed, and nothing has been read. If the pulses leave a doubt, or
        a whole step is due, there are no `witnesses` afterwards."""
        witnesses, self.witnesses = self.witnesses, None
        if not (witnesses and (snapshot := self._observer.pulses(witnesses.to_feel()))):
            return False
        self._learn(snapshot)
        if witnesses.is_unchanged and self._may_all_work(witnesses, snapshot):
            goes_on = witnesses.waits or not witnesses.is_due
            self.witnesses, self._failures = witnesses if goes_on else None, 0
        else:
            # A job whose work keeps moving between processes would pay for pulses and steps both.
            self._steps_to_wait = min(2**self._failures - 1, _MOST_STEPS_LEFT_OUT)
            self._failures = min(self._failures + 1, _MOST_STEPS_LEFT_OUT)
        return True

    def _may_all_work(self, witnesses: Witnesses, pulses: Snapshot) -> bool:
        pids = witnesses.to_sample(pulses)
        if witnesses.waits:
            return True
        if pids:
            self._learn(self._observer.part(pids))
        if pids := witnesses.to_read():
            self._learn(self._observer.look(Request(stacks=tuple(pids))))
        return witnesses.all_work()
