"""A thread pool that still does its work when the job has used up the process limit."""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Pool:
    """Runs what was submitted when the `with` block ends, at most `width` tasks at a time.

    The calling thread works too, helped by as many others as can be started.
    """

    def __init__(self, width: int) -> None:
        self._width = width
        self._tasks: deque[Callable[[], None]] = deque()

    def __enter__(self) -> "Pool":
        return self

    def submit(
        self,
        task: Callable[Arguments, Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Result]:
        future: Future[Result] = Future()
        self._tasks.append(functools.partial(_settle, future, lambda: task(*args, **kwargs)))
        return future

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            return
        helpers = []
        try:
            with contextlib.suppress(RuntimeError):
                for _helper in range(min(self._width, len(self._tasks)) - 1):
                    helper = threading.Thread(target=self._work, name="pool", daemon=True)
                    helper.start()
                    helpers.append(helper)
            self._work()
        finally:
            self._tasks.clear()
            for helper in helpers:
                helper.join()

    def _work(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._tasks.popleft()()


def _settle(future: Future[Result], task: Callable[[], Result]) -> None:
    try:
        future.set_result(task())
    except Exception as error:
        future.set_exception(error)
