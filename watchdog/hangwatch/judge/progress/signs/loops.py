"""A loop has come nearer to its end, or has been given something new."""

from dataclasses import dataclass, field

from hangwatch.cpython.model import Countdown, Loop
from hangwatch.judge.progress.activity import Activity
from hangwatch.judge.progress.signs.reading import Reading, Seen

# Retries that will not run out within this many seconds are as good as endless.
RETRY_HORIZON = 1800.0
# So is any other loop that needs this long, such as one over `range(10**9)`.
HORIZON = 30 * 86400.0
_MAX_LOOPS = 256


@dataclass
class _Descent:
    """One countdown, which has been falling from `top` ever `since`."""

    top: float
    left: float
    since: float
    is_cycling: bool = False

    def nears_its_end(self, countdown: Countdown, reading: Reading) -> bool:
        before, self.left, taken = self.left, countdown.left, reading.now - self.since
        if self.left > before:
            # It has started again, though no loop around it has advanced.
            self.top, self.since = self.left, reading.now
            self.is_cycling = taken < reading.short_cycle
        if self.left >= before or (self.is_cycling and taken < reading.short_cycle):
            return False
        remaining = self.left * taken / (self.top - self.left)
        return remaining <= (RETRY_HORIZON if countdown.is_retry else HORIZON)


@dataclass
class _Track:
    """One loop, in one turn of those around it. `turns` counts its own advances."""

    outer_turns: int
    turns: int = 0
    descents: list[_Descent] = field(default_factory=list)
    values: Seen = field(default_factory=Seen)

    def follow(self, loop: Loop, reading: Reading, *, is_users: bool) -> set[Activity]:
        is_first, found = not self.values, set()
        if len(self.descents) != len(loop.countdowns):
            self.descents = [_Descent(c.left, c.left, reading.now) for c in loop.countdowns]
        for descent, countdown in zip(self.descents, loop.countdowns, strict=True):
            if descent.nears_its_end(countdown, reading):
                found.add(Activity.COUNTDOWN)
        # A loop that is nearly always waiting for its next item only passes on what others make.
        taken = Activity.RECEIVED if loop.is_taking else Activity.TAKEN
        # What a library's loop holds meanwhile, such as a connection, is changed by others.
        received = loop.received if is_users or not loop.is_taking else None
        for name, digest, sign in (
            ("awaited", loop.awaited, Activity.EXIT_TEST),
            ("taken", loop.taken, taken),
            ("received", received, Activity.RECEIVED),
        ):
            if digest is not None and self.values.add((name, digest)) and not is_first:
                found.add(sign)
        # Of the many tasks in an event loop, those that can never end are its monitors.
        if reading.is_one_of_many and loop.is_endless:
            found.discard(Activity.RECEIVED)
        self.turns += bool(found)
        return found


class LoopAdvance:
    def __init__(self) -> None:
        self._tracks: dict[int, _Track] = {}
        self._calls: dict[int, tuple[int, Seen]] = {}

    def _has_new_arguments(self, place: int, callers: int, arguments: int) -> bool:
        """Whether it is called with something new, by callers that show no change of their own."""
        earlier, seen = self._calls.get(place, (None, Seen()))
        self._calls[place] = callers, seen
        return seen.add(arguments) and callers == earlier

    def see(self, reading: Reading) -> set[Activity]:
        if len(self._tracks) + len(self._calls) > _MAX_LOOPS:
            self._tracks, self._calls = {}, {}
        found: set[Activity] = set()
        place = callers = turns = 0
        for level in reading.levels:
            place = hash((place, level.file, level.function))
            if state := level.state:
                if state.arguments and self._has_new_arguments(place, callers, state.arguments):
                    found.add(Activity.RECEIVED)
                for loop in state.loops:
                    track = self._tracks.get(key := hash((place, loop.start)))
                    if track is None or track.outer_turns != turns:
                        track = self._tracks[key] = _Track(turns)
                    found |= track.follow(loop, reading, is_users=level.user)
                    turns = hash((turns, track.turns))
                callers = hash((callers, state.digest))
            place = hash((place, level.line))
        return found
