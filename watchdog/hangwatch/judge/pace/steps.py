"""Times the steps of a thread's loops, from where they stood at each glimpse."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hangwatch.cpython.model import Position
from hangwatch.observe.stack_model import StackFrame

_MAX_LOOPS = 32
# The pace is that of the latest stretches, each of which is at least this long.
_STRETCHES, _STRETCH_SECONDS = 32, 2.0
# A loop that starts again between glimpses seems to go forward half of the time.
_ADVANCES_FOR_EACH_RESTART = 4
_FEW_STEPS = 3
_SURPRISE, _LONGEST_DOUBT_SECONDS = 20, 10.0


class _Stretch(NamedTuple):
    """A loop may count items or bytes, and take many of those `steps` in each of its `turns`."""

    seconds: float
    steps: int
    turns: int


def _count(position: Position) -> int | None:
    """A number that rises by one with each step."""
    return position.step if position.step is not None or position.left is None else -position.left


@dataclass(eq=False)
class TimedLoop:
    """`began_at` is when the step under way began, if that was seen. `moved_at` is when the loop
    last advanced or started again."""

    frame: StackFrame
    position: Position
    seen_at: float
    is_users: bool
    began_at: float | None = None
    moved_at: float = -math.inf
    advances: int = 0
    _stays: int = 0
    _has_stayed: bool = False
    _restarts: int = 0
    _doubted: tuple[int, float] | None = None
    _stretches: deque[_Stretch] = field(default_factory=lambda: deque(maxlen=_STRETCHES))

    def _could_follow(self, earlier: tuple[int, float], count: int, now: float) -> bool:
        steps, each = count - earlier[0], self.step_seconds
        return each is None or 0 <= steps <= _SURPRISE * ((now - earlier[1]) / each + self.stride)

    def doubts(self, position: Position, now: float) -> bool:
        """A running thread frees its counter while that is read, and any number takes its place.

        So a surprise counts only once the next reading goes on from it.
        """
        before, after, doubted = _count(self.position), _count(position), self._doubted
        self._doubted = None
        if (
            before is None
            or after is None
            or self._could_follow((before, self.seen_at), after, now)
        ):
            return False
        if doubted and after != doubted[0] and self._could_follow(doubted, after, now):
            return False
        self._doubted = after, now
        return now - self.seen_at < _LONGEST_DOUBT_SECONDS

    def see(self, position: Position, now: float, *, is_same_run: bool) -> bool:
        """Whether it is in the same step as before."""
        before, after, gap = _count(self.position), _count(position), now - self.seen_at
        if is_same_run and before is not None and after is None:
            return True  # It was caught between two steps, or the read was torn.
        self.position, self.seen_at = position, now
        if not is_same_run or before is None or after is None:
            self.began_at = None
        elif after == before:
            self._stays += 1
        elif after < before:
            self._restarts, self.began_at = self._restarts + 1, None
            self._stretches.clear()  # It may be the last reading that was wrong.
        else:
            self._advance(after - before, now - gap / (after - before) / 2)
        self._has_stayed = before == after
        if before != after:
            self.moved_at = now - gap / 2 if self.began_at is None else self.began_at
        return is_same_run and before == after

    def _advance(self, steps: int, began_at: float) -> None:
        if self.began_at is not None:
            is_one_turn = self._has_stayed and steps > _FEW_STEPS
            stretch = _Stretch(began_at - self.began_at, steps, 1 if is_one_turn else steps)
            if self._stretches and self._stretches[-1].seconds < _STRETCH_SECONDS:
                last = self._stretches.pop()
                stretch = _Stretch(
                    last.seconds + stretch.seconds, last.steps + steps, last.turns + stretch.turns
                )
            self._stretches.append(stretch)
        self.began_at, self.advances = began_at, self.advances + 1

    @property
    def is_counted(self) -> bool:
        """Whether its position is known, and was not merely caught in passing."""
        is_steady = self._restarts * _ADVANCES_FOR_EACH_RESTART <= self.advances
        return _count(self.position) is not None and is_steady

    @property
    def step_seconds(self) -> float | None:
        is_proved = self.advances >= _ADVANCES_FOR_EACH_RESTART or self._stays >= self.advances
        if not (self._stretches and self.is_counted and is_proved):
            return None
        return sum(s.seconds for s in self._stretches) / sum(s.steps for s in self._stretches)

    @property
    def stride(self) -> int:
        """How many steps it takes at a time."""
        turns = sum(stretch.turns for stretch in self._stretches)
        steps = sum(stretch.steps for stretch in self._stretches)
        return round(steps / turns) if steps > _FEW_STEPS * turns else 1

    @property
    def longest_turn(self) -> float | None:
        lengths = (stretch.seconds / stretch.turns for stretch in self._stretches)
        return max(lengths) if self.step_seconds else None

    @property
    def seconds_left(self) -> float | None:
        if (each := self.step_seconds) is None or self.position.left is None:
            return None
        spent = 0.0 if self.began_at is None else self.seen_at - self.began_at
        return self.position.left * each + max(each * self.stride - spent, 0)


class LoopTimer:
    """For one thread or task. `current` are the loops that it was last in, outermost first."""

    def __init__(self) -> None:
        self.current: list[TimedLoop] = []
        self._loops: dict[int, TimedLoop] = {}

    def see(
        self, frames: Sequence[tuple[StackFrame, bool]], now: float, *, is_running: bool = False
    ) -> None:
        """`frames` are outermost first, each with whether it is the user's."""
        before, self.current, path, is_same_run = self.current, [], 0, True
        for frame, is_users in frames:
            path = hash((path, frame.file, frame.function))
            for position in frame.positions:
                if loop := self._loops.pop(key := hash((path, position.start)), None):
                    is_same_run &= loop in before
                    if not (is_running and is_same_run and loop.doubts(position, now)):
                        is_same_run = loop.see(position, now, is_same_run=is_same_run)
                else:
                    loop = TimedLoop(frame, position, now, is_users)
                self._loops[key] = loop
                self.current.append(loop)
            path = hash((path, frame.line))
        while len(self._loops) > _MAX_LOOPS:
            del self._loops[next(iter(self._loops))]

    @property
    def counted(self) -> list[TimedLoop]:
        """A library's loops are many and short, so one of those counts only once it is timed."""
        return [c for c in self.current if c.step_seconds or (c.is_users and c.is_counted)]

    def telling(self) -> list[TimedLoop]:
        """The loop that sets the pace, and then the one just around it or inside it."""
        counted = self.counted
        timed = next((at for at, loop in enumerate(counted) if loop.step_seconds), None)
        if timed is None:
            return counted[:2]
        inside = (loop for loop in counted[timed + 1 :] if loop.step_seconds)
        around = counted[:timed][-1:]
        return [counted[timed], *(around or list(inside)[:1])]
