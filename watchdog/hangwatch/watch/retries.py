"""What a watcher does about a fault of its own."""

from collections.abc import Callable

MAX_FAILURES_IN_A_ROW = 5


class Retries:
    """A step that fails is tried again, a little later each time, until it has failed too often."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._failures = 0

    def attempt(self, step: Callable[[], float]) -> float:
        """The delay before the next step. Raises the last of too many failures."""
        try:
            delay = step()
        except Exception as error:
            self._failures += 1
            if self._failures >= MAX_FAILURES_IN_A_ROW:
                raise
            if self._failures == 1:
                self._warn(f"watching failed, and will be tried again: {error!r}")
            return self._failures
        self._failures = 0
        return delay
