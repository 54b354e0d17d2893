"""The variables that drive a loop keep coming back to the same values, however busy it is."""

from dataclasses import dataclass, field
from typing import NamedTuple

from hangwatch.cpython.model import Drivers, Loop
from hangwatch.judge.progress.signs.reading import Reading, Seen

# Between two steps of a counter there lies a whole turn.
_ROUNDS = 2


class Circle(NamedTuple):
    """The `loop` has had no new drivers `since`. If they are closed, it can never end."""

    since: float
    loop: Loop
    is_closed: bool


@dataclass
class _Track:
    """The loop has been seen to go round `rounds` times `since` its drivers were last new."""

    last: Drivers
    since: float
    rounds: int = 0
    seen: Seen = field(default_factory=Seen)

    def goes_round(self, drivers: Drivers, now: float) -> bool:
        before, self.last = self.last, drivers
        turns = (drivers.turns or 0) - (before.turns or 0)
        if turns < 0:  # It has ended, and been run again.
            self.seen = Seen()
        if self.seen.add(drivers.digest):
            self.since, self.rounds = now, 0
        elif turns or (drivers.turns is None and drivers != before):
            self.rounds += 1
        return self.rounds >= _ROUNDS


class Circles:
    def __init__(self) -> None:
        self._tracks: dict[int, _Track] = {}
        self.found: Circle | None = None

    def see(self, reading: Reading) -> None:
        """A loop that is left is forgotten."""
        earlier, self._tracks, self.found, place = self._tracks, {}, None, 0
        for level in reading.levels:
            place = hash((place, level.file, level.function))
            for loop in level.state.loops if level.state else ():
                if drivers := loop.drivers:
                    is_closed = drivers.turns is not None
                    key = hash((place, loop.start, is_closed))
                    track = self._tracks[key] = earlier.get(key) or _Track(drivers, reading.now)
                    if track.goes_round(drivers, reading.now) and self.found is None:
                        self.found = Circle(track.since, loop, is_closed)
            place = hash((place, level.line))
