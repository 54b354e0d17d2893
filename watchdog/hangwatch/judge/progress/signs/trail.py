"""How far a process's loops were seen to get, so that one run can be compared with the next."""

import math
from collections.abc import Iterable

from hangwatch.judge.progress.signs.reading import MAX_SEEN, Level


class Trail:
    """Runs are looked at by chance moments, so only a record is further, not any other value."""

    def __init__(self) -> None:
        self._least_left: dict[int, float] = {}

    def _note(self, key: int, left: float) -> None:
        if key in self._least_left or len(self._least_left) < MAX_SEEN:
            self._least_left[key] = min(left, self._least_left.get(key, left))

    def extend(self, levels: Iterable[Level]) -> None:
        for level in levels:
            for loop in level.state.loops if level.state else ():
                place = level.function, loop.start
                self._note(hash((place, "taken", loop.taken)), 0)
                # The clock runs down alike in every run.
                for at, countdown in enumerate(() if loop.is_timed else loop.countdowns):
                    self._note(hash((place, at)), countdown.left)

    def merge(self, other: "Trail") -> None:
        for key, left in other._least_left.items():
            self._note(key, left)

    def goes_beyond(self, other: "Trail") -> bool:
        records = other._least_left
        return any(left < records.get(key, math.inf) for key, left in self._least_left.items())
