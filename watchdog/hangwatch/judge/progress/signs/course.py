"""Runs the detectors over one thread, and over the tasks of its event loop."""

from collections.abc import Mapping

from hangwatch.judge.progress.activity import Activity
from hangwatch.judge.progress.signs.circles import Circle, Circles
from hangwatch.judge.progress.signs.loops import LoopAdvance
from hangwatch.judge.progress.signs.places import NewPlace
from hangwatch.judge.progress.signs.reading import Detector, Level, Reading, Seen
from hangwatch.judge.progress.signs.states import NewState, Spin
from hangwatch.judge.progress.signs.yields import YieldingTasks
from hangwatch.libraries.rules import Effect


class _Strand:
    """A thread or a task."""

    def __init__(self, places: Seen | None = None) -> None:
        self._places: Detector = NewPlace(places)
        self._since_receiving: Detector | None = None
        self._loops: Detector = LoopAdvance()
        self.circles = Circles()

    def see(self, reading: Reading) -> set[Activity]:
        self.circles.see(reading)
        found = self._loops.see(reading)
        # Each line is new again in a loop's next turn, but is worth no more than what began that
        # turn: a monitor receives a new reading in every one.
        if found == {Activity.RECEIVED}:
            self._since_receiving = NewPlace()
        elif found:
            self._places, self._since_receiving = NewPlace(), None
        if self._since_receiving and Activity.NEW_PLACE in self._since_receiving.see(reading):
            found.add(Activity.RECEIVED)
        return found | self._places.see(reading) - ({Activity.FIRST_LOOK} if found else set())


class Course:
    """`places` are those at which any thread of the process has been."""

    def __init__(self, places: Seen | None = None) -> None:
        self.states = NewState()
        self._thread = _Strand(places)
        self._tasks: dict[int, _Strand] = {}
        self._yielding = YieldingTasks()
        self._fewest_tasks = 0

    @property
    def spin(self) -> Spin | None:
        if (circle := self.circle) and circle.is_closed:
            effects = frozenset(circle.loop.effects) & {Effect.PRINTS}
            return Spin(circle.since, polls=False, effects=effects, is_confirmed=True)
        return self.states.spin or self._yielding.spin

    @property
    def circle(self) -> Circle | None:
        """That of the thread, or of the only task that it runs."""
        strands = [self._thread, *self._tasks.values()] if len(self._tasks) == 1 else [self._thread]
        return next(filter(None, (strand.circles.found for strand in strands)), None)

    def see(
        self, reading: Reading, tasks: Mapping[int, tuple[Level, ...]], task_count: int
    ) -> set[Activity]:
        found = self._thread.see(reading) | self.states.see(reading)
        # In a loop that only goes round, a value that looks new was torn.
        if (spin := self.states.spin) and spin.is_confirmed and not reading.is_blocked:
            found = found - {Activity.EXIT_TEST} if spin.polls else set()
        if (circle := self._thread.circles.found) and circle.is_closed:
            return set()
        self._yielding.see(reading, tasks)
        found |= self.see_tasks(reading, tasks)
        has_advanced = bool(found - {Activity.NEW_STATE, Activity.SIDESTEP})
        return found | self._follow_tasks(task_count, has_advanced=has_advanced)

    def see_tasks(self, reading: Reading, tasks: Mapping[int, tuple[Level, ...]]) -> set[Activity]:
        self._tasks = {task: self._tasks.get(task) or _Strand() for task in tasks}
        found: set[Activity] = set()
        for task, levels in tasks.items():
            rests = task not in self._yielding
            own = reading._replace(levels=levels, is_blocked=rests, is_one_of_many=len(tasks) > 1)
            found |= self._tasks[task].see(own)
        return found - {Activity.FIRST_LOOK}

    def _follow_tasks(self, count: int, *, has_advanced: bool) -> set[Activity]:
        """Tasks that each wait only once show their work by ending."""
        has_fallen = 0 < count < self._fewest_tasks
        if count and (has_fallen or has_advanced or not self._fewest_tasks):
            self._fewest_tasks = count
        return {Activity.COUNTDOWN} if has_fallen else set()
