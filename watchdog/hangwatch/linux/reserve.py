"""Places under the process limit, kept for our tools in case the job takes all the others."""

import _thread
import contextlib
import os
import threading
import time
from collections.abc import Iterator

# One for a tool, and one for a thread that py-spy starts or that we need.
_PLACES = 2
_RELEASE_SECONDS = 0.5


class Reserve:
    """Idle threads, since a thread counts against `ulimit -u` and `pids.max` as a process does."""

    def __init__(self) -> None:
        self._holders: list[tuple[threading.Thread, _thread.LockType]] = []
        self._is_wanted = False
        self._turn = threading.Lock()

    @property
    def is_lent(self) -> bool:
        return self._turn.locked()

    def fill(self) -> None:
        """Take the missing places with idle threads, as far as the process limit allows."""
        self._is_wanted = True
        with contextlib.suppress(RuntimeError):
            while len(self._holders) < _PLACES:
                hold = threading.Lock()
                hold.acquire()
                holder = threading.Thread(target=hold.acquire, name="reserve", daemon=True)
                holder.start()
                self._holders.append((holder, hold))

    def release(self) -> bool:
        """Whether any place was freed."""
        holders, self._holders = self._holders, []
        until = time.monotonic() + _RELEASE_SECONDS
        for holder, hold in holders:
            hold.release()
            # The kernel frees the place a moment after Python has done with the thread.
            while (
                os.path.exists(f"/proc/self/task/{holder.native_id}") and time.monotonic() < until
            ):
                time.sleep(0.001)
        return bool(holders)

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """The places are free during the block, for one caller at a time."""
        with self._turn:
            self.release()
            try:
                yield
            finally:
                if self._is_wanted:
                    self.fill()


reserve = Reserve()
