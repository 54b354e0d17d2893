"""Tells the watcher in which moments the processes that pytest starts are the running test's.

The job's environment is left alone, and a child with an environment of its own is known too.
"""

import os
import sys
import time
from collections.abc import Generator

import pytest

from hangwatch.injob.layout import (
    BEGAN_WORD,
    PHASE_WORD,
    PHASES,
    PID_RANGE,
    SHARED_FROM_WORD,
    SHARED_TEARDOWN_WORD,
    SHARED_UNTIL_WORD,
)
from hangwatch.injob.outlet import outlet


def _phase() -> str:
    return PHASES[outlet.words[PHASE_WORD] & 0xFF]


class Ownership:
    """A plugin of its own, so that the tracker stays free of hook wrappers."""

    def __init__(self) -> None:
        self._is_possible = sys.platform == "linux"
        if self._is_possible:
            self._tick_ns = 1_000_000_000 // os.sysconf("SC_CLK_TCK")
            # Held here, where tests that fake the time or the file system do not reach.
            self._clock = time.clock_gettime_ns
            self._open, self._read, self._close = os.open, os.read, os.close

    def _last_pid(self) -> int:
        """The newest pid, or 0 if unknown. It orders processes that start in one clock tick."""
        try:
            fd = self._open("/proc/sys/kernel/ns_last_pid", os.O_RDONLY)
            try:
                return int(self._read(fd, 16)) % PID_RANGE
            finally:
                self._close(fd)
        except (OSError, ValueError):
            return 0

    def _now(self) -> int:
        if not self._is_possible:
            return 0
        last_pid, tick = self._last_pid(), self._clock(time.CLOCK_BOOTTIME) // self._tick_ns
        return tick * PID_RANGE + last_pid

    def begin(self) -> None:
        words = outlet.words
        words[SHARED_FROM_WORD] = words[SHARED_UNTIL_WORD] = words[SHARED_TEARDOWN_WORD] = 0
        words[BEGAN_WORD] = self._now()

    def _begin_shared_teardown(self) -> None:
        # In setup, it is only making way for the same fixture with another parameter.
        if _phase() == "teardown":
            outlet.words[SHARED_TEARDOWN_WORD] = self._now()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, object, None]:
        """What a fixture of a wider scope has started is shared with later tests."""
        if request.scope == "function":
            yield
            return
        # pytest sets such fixtures up first, unless the test asks for one as it runs.
        is_first = _phase() == "setup"
        if not (is_first or outlet.words[SHARED_FROM_WORD]):
            outlet.words[SHARED_FROM_WORD] = self._now()
        yield
        outlet.words[BEGAN_WORD if is_first else SHARED_UNTIL_WORD] = self._now()
        # The last finaliser to be added is the first to run.
        request.addfinalizer(self._begin_shared_teardown)
