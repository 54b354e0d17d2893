"""Tells the watcher from which moment the processes that pytest starts are the running test's.

The job's environment is left alone, and a child with an environment of its own is known too.
"""

import os
import sys
import time
from collections.abc import Generator

import pytest

from hangwatch.injob.layout import OWNS_AFTER_WORD, PID_RANGE
from hangwatch.injob.outlet import outlet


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
        """It orders the processes that start within one tick of the clock. 0 if it is unknown."""
        try:
            fd = self._open("/proc/sys/kernel/ns_last_pid", os.O_RDONLY)
            try:
                return int(self._read(fd, 16)) % PID_RANGE
            finally:
                self._close(fd)
        except (OSError, ValueError):
            return 0

    def begin(self) -> None:
        if self._is_possible:
            last_pid, tick = self._last_pid(), self._clock(time.CLOCK_BOOTTIME) // self._tick_ns
            outlet.words[OWNS_AFTER_WORD] = tick * PID_RANGE + last_pid

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, object, None]:
        """What a fixture of a wider scope has started is shared with later tests."""
        yield
        if request.scope != "function":
            self.begin()
