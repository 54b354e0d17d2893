"""Reads of /proc that may never return.

A process stuck in a driver can hold its memory map's lock, and whoever reads its command line
then waits as long as it does.
"""

import math
import queue
import threading
import time
from collections.abc import Callable, Hashable
from concurrent import futures
from typing import Any, TypeVar

Result = TypeVar("Result")

READ_SECONDS = 0.5
MAX_STUCK = 256

_Task = tuple[Callable[[], Any], "futures.Future[Any]"]


def _serve(tasks: "queue.SimpleQueue[_Task | None]") -> None:
    while task := tasks.get():
        work, future = task
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)


class TimedReader:
    """Does work in a helper thread, and leaves that thread behind if it is slow.

    No new work is begun after the monotonic time `deadline`.
    """

    def __init__(self, seconds: float = READ_SECONDS) -> None:
        self.deadline = math.inf
        self._seconds = seconds
        self._tasks: queue.SimpleQueue[_Task | None] | None = None
        self._late: dict[Hashable, futures.Future[Any]] = {}

    def call(self, key: Hashable, work: Callable[[], Result]) -> Result | None:
        """None if there is no answer yet. Ask again with the same key to get a late one."""
        if future := self._late.get(key):
            return self._late.pop(key).result() if future.done() else None
        if len(self._late) >= MAX_STUCK:
            self._late = {k: late for k, late in self._late.items() if not late.done()}
        if len(self._late) >= MAX_STUCK or time.monotonic() > self.deadline:
            return None
        if self._tasks is None:
            tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
            threading.Thread(target=_serve, args=[tasks], name="reader", daemon=True).start()
            self._tasks = tasks
        answer: futures.Future[Result] = futures.Future()
        self._tasks.put((work, answer))
        try:
            return answer.result(self._seconds)
        except futures.TimeoutError:
            self._tasks.put(None)
            self._tasks, self._late[key] = None, answer
            return None
