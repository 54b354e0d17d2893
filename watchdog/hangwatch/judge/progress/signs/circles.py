"""The variables that drive a loop keep coming back to the same values, however busy it is."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from hangwatch.cpython.model import Drivers, FrameState, Loop
from hangwatch.judge.progress.signs.reading import Level, Reading, Seen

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
    counted_at: int | None = None  # The offset of an inner loop whose advance can be read.

    def _goes_back(self, before: Drivers, after: Drivers) -> bool:
        """Within one turn, a frame only comes further."""
        if before.offset is None or after.offset is None:
            return False
        if after.advance is not None:
            self.counted_at = after.offset
        if not before.offset == after.offset == self.counted_at:
            return after.offset < before.offset
        if before.advance is None:  # Its iterator ended as it was read, so this one is another.
            return True
        return after.advance is not None and after.advance < before.advance

    def goes_round(self, drivers: Drivers, now: float) -> bool:
        before, self.last = self.last, drivers
        has_gone_back = self._goes_back(before, drivers)
        turns = (drivers.turns or 0) - (before.turns or 0)
        if turns < 0:  # It has ended, and been run again.
            self.seen = Seen()
        if self.seen.add(drivers.digest):
            self.since, self.rounds = now, 0
        elif turns or has_gone_back or (not drivers.is_closed and drivers != before):
            self.rounds += 1
        return self.rounds >= _ROUNDS


def _call(callers: tuple[Level, ...], state: FrameState) -> int | None:
    """What tells this call from the next, unless a caller could repeat it with no trace."""
    states = [level.state for level in callers if level.state]
    loops = [loop for each in states for loop in each.loops]
    if loops and not loops[-1].is_finite:
        return None
    return hash((*(each.digest for each in states), state.arguments))


def _is_called_back(levels: tuple[Level, ...]) -> bool:
    """By a library that the user has called, and whose loop may be native."""
    owners = [is_user for is_user, _ in itertools.groupby(level.user for level in levels)]
    return owners.count(True) > 1


def _turn(callers: tuple[Level, ...]) -> int:
    """Where the callers' loops stand. In each of their turns, the call is another."""
    loops = (loop for level in callers if level.state for loop in level.state.loops)
    return hash(tuple((loop.taken, loop.is_finite and loop.countdowns[:1]) for loop in loops))


class Circles:
    def __init__(self) -> None:
        self._tracks: dict[int, _Track] = {}
        self.found: Circle | None = None

    def see(self, reading: Reading) -> None:
        """A loop that is left is forgotten."""
        earlier, self._tracks, self.found, place = self._tracks, {}, None, 0
        for depth, level in enumerate(reading.levels):
            place, state = hash((place, level.file, level.function)), level.state or FrameState()
            for loop in state.loops:
                if (drivers := loop.drivers) is None:
                    continue
                key = hash((place, loop.start, drivers.is_closed))
                if drivers.is_closed:
                    key = hash((key, _turn(reading.levels[:depth])))
                # With no count, a short loop that is run again and again has several values too.
                if drivers.offset is not None:
                    call = _call(reading.levels[:depth], state)
                    if call is None or _is_called_back(reading.levels[: depth + 1]):
                        continue
                    key = hash((key, call, drivers.digest))
                track = self._tracks[key] = earlier.get(key) or _Track(drivers, reading.now)
                if track.goes_round(drivers, reading.now):
                    self.found = self.found or Circle(track.since, loop, drivers.is_closed)
            place = hash((place, level.line))
