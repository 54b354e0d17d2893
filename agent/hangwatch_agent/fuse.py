"""A cap on kills per minute, so that a fault of ours cannot empty a machine."""

import threading
import time
from collections.abc import Iterable

from hangwatch.judge.decision import Decision, Reason, spare

WINDOW_SECONDS = 60.0


class Fuse:
    """`spent` has the monotonic time and size of each recent ending."""

    def __init__(self, limit: int, spent: Iterable[tuple[float, int]] = ()) -> None:
        self.limit, self.spent = limit, tuple(spent)
        self._lock = threading.Lock()

    def take(self, count: int) -> bool:
        """Whether `count` more processes may be ended now, in which case they are counted."""
        with self._lock:
            now = time.monotonic()
            self.spent = tuple(each for each in self.spent if now - each[0] < WINDOW_SECONDS)
            if fits := count + sum(size for _, size in self.spent) <= self.limit:
                self.spent += ((now, count),)
            return fits

    def admit(self, count: int) -> Decision | None:
        """As `take`, but returns the objection, if there is one."""
        return None if self.take(count) else spare(Reason.FUSE, self.limit)
