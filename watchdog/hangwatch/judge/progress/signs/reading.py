"""What a detector is given, and what it remembers with."""

from collections.abc import Hashable
from typing import NamedTuple, Protocol

from hangwatch.cpython.model import FrameState
from hangwatch.judge.progress.activity import Activity

MAX_SEEN = 2048


class Level(NamedTuple):
    """One frame of a thread or task."""

    file: str
    function: str
    line: int | None
    user: bool
    state: FrameState | None


class Reading(NamedTuple):
    """One look at a thread or an asyncio task. `levels` are outermost first.

    `has_run` is since the last look. Anything that comes round within `short_cycle` seconds is
    only one turn of a wait.
    """

    now: float
    levels: tuple[Level, ...]
    short_cycle: float
    is_blocked: bool = True
    has_run: bool = True
    is_moving: bool = False
    is_one_of_many: bool = False
    is_in_native_code: bool = False


class Detector(Protocol):
    def see(self, reading: Reading) -> set[Activity]: ...


class Seen:
    """A set that forgets its oldest members."""

    def __init__(self) -> None:
        self._members: dict[int, None] = {}

    def __bool__(self) -> bool:
        return bool(self._members)

    def add(self, member: Hashable) -> bool:
        """Whether it is new."""
        if (key := hash(member)) in self._members:
            return False
        if len(self._members) >= MAX_SEEN:
            del self._members[next(iter(self._members))]
        self._members[key] = None
        return True
