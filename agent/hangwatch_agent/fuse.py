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

    def admit(self, count: int) -> Decision | None:
        """Count `count` more processes as ended, or return the objection if that is too many."""
        with self._lock:
            now = time.monotonic()
            self.spent = tuple(each for each in self.spent if now - each[0] < WINDOW_SECONDS)
            if count + sum(size for _, size in self.spent) > self.limit:
                return spare(Reason.FUSE, self.limit)
            self.spent += ((now, count),)
            return None
