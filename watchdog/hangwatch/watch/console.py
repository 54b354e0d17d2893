"""Standard error, for a program that must go on although nobody reads it."""

import os
import select
import threading
import time
from collections import deque

from hangwatch.bus.threads import start_thread

_FLUSH_SECONDS = 2.0
_WAIT_SECONDS = 0.2


class Console:
    """A full pipe on standard error may be the very hang, so a thread does the writing.

    While no thread can be started, each caller writes what fits, and the rest waits for the next.
    """

    def __init__(self) -> None:
        self._pending: deque[memoryview] = deque()
        self._changed = threading.Condition()
        self._writer: threading.Thread | None = None

    def write(self, text: str) -> None:
        with self._changed:
            self._pending.append(memoryview(text.encode(errors="replace")))
            if self._writer is None:
                try:
                    self._writer = start_thread("stderr", self._serve)
                except RuntimeError:
                    self._write_unaided(_WAIT_SECONDS)

    def close(self) -> None:
        """Give what is pending a moment to get out."""
        with self._changed:
            if self._writer is None:
                self._write_unaided(_FLUSH_SECONDS)
            else:
                self._changed.wait_for(lambda: self._writer is None, _FLUSH_SECONDS)

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._pending:
                    self._writer = None
                    self._changed.notify_all()
                    return
            self._write_some(None)

    def _write_unaided(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while self._pending and (left := until - time.monotonic()) > 0 and _await_room(left):
            # A pipe that has any room takes this much without blocking.
            self._write_some(select.PIPE_BUF)

    def _write_some(self, limit: int | None) -> None:
        data = self._pending.popleft()
        try:
            data = data[os.write(2, data[:limit]) :]
        except BlockingIOError:
            # The job shares the descriptor, and has made it non-blocking.
            _await_room(_WAIT_SECONDS)
        except OSError:
            return
        if data:
            self._pending.appendleft(data)


def _await_room(seconds: float) -> bool:
    """Also true if a write would fail at once."""
    poller = select.poll()
    poller.register(2, select.POLLOUT)
    return bool(poller.poll(seconds * 1000))
