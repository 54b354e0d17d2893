"""Mends the traceback of an interrupt that landed on an instruction with no line number.

In Python 3.10 and 3.11 the jump back of a loop can be one, and that is where signals are
handled. pytest ends the whole run with an internal error when it reports such a traceback.
"""

from types import TracebackType

import pytest


def with_line_numbers(entry: TracebackType | None) -> TracebackType | None:
    entries = []
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    mended = None
    for old in reversed(entries):
        mended = TracebackType(mended, old.tb_frame, old.tb_lasti, _line(old))
    return mended


def _line(entry: TracebackType) -> int:
    if (entry.tb_lineno or 0) > 0:
        return entry.tb_lineno
    code = entry.tb_frame.f_code
    earlier = [line for start, _, line in code.co_lines() if line and start <= entry.tb_lasti]
    return earlier[-1] if earlier else code.co_firstlineno


class TracebackMender:
    """A plugin that is registered only once it is needed, so other tests do not pay for it."""

    def __init__(self, plugins: pytest.PytestPluginManager) -> None:
        self._plugins = plugins
        self._interrupt: BaseException | None = None

    def expect(self, interrupt: BaseException) -> None:
        self._interrupt = interrupt
        if not self._plugins.is_registered(self):
            self._plugins.register(self, "hangwatch-tracebacks")

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if self._interrupt is None or call.excinfo is None:
            return
        # It may be only the context of the exception that ended the test.
        self._interrupt.__traceback__ = with_line_numbers(self._interrupt.__traceback__)
        self._interrupt = None
        error = call.excinfo
        if mended := with_line_numbers(error.tb):
            call.excinfo = pytest.ExceptionInfo.from_exc_info((error.type, error.value, mended))
