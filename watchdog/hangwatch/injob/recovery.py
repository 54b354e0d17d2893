"""Interrupting a stuck test in place, and making its report carry the verdict."""

# The public module wraps this one in enums, at several microseconds a call.
import _signal as signal  # type: ignore[import-not-found]
import contextlib
import threading
import traceback
from collections.abc import Callable
from types import FrameType

import pytest
from _pytest._code.code import ReprEntryNative, ReprExceptionInfo, ReprFileLocation, ReprTraceback

from hangwatch.injob.outlet import outlet
from hangwatch.injob.tracebacks import TracebackMender

# Ignored by default, so one that comes too late, or after an exec, harms nothing.
INTERRUPT: int = getattr(signal, "SIGURG", 0)
# The phase that xdist and pytest-forked give to the report of a process that died.
CRASHED = "???"


class Interrupter:
    """Raises `verdict()` in the main thread when the watcher's signal comes, if there is one."""

    def __init__(self, verdict: Callable[[], str | None], mender: TracebackMender) -> None:
        self._mender = mender
        self.recovers_from_sigint = False
        self._verdict = verdict
        self._handler = self._interrupt
        self._is_possible = INTERRUPT and threading.current_thread() is threading.main_thread()

    def choose_signal(self) -> int:
        """The signal that would interrupt a test now, or 0. A job's own handler is left alone."""
        if not self._is_possible:
            return 0
        if outlet.watchers.pids:
            if (handler := signal.getsignal(INTERRUPT)) is self._handler:
                return INTERRUPT
            if handler == signal.SIG_DFL:
                signal.signal(INTERRUPT, self._handler)
                return INTERRUPT
        is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        return signal.SIGINT if is_default and self.recovers_from_sigint else 0

    def disarm(self) -> None:
        if self._is_possible and signal.getsignal(INTERRUPT) is self._handler:
            signal.signal(INTERRUPT, signal.SIG_DFL)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        if (message := self._verdict()) is not None and _is_in_a_phase(frame):
            # A BaseException, and one after which pytest tears fixtures down properly.
            failure = pytest.fail.Exception(message)
            self._mender.expect(failure)
            _silence_loader_handler()
            raise failure


def _silence_loader_handler() -> None:
    """The watcher is about to end the test's DataLoader workers, at which torch's SIGCHLD handler
    would raise in pytest itself. A loader that is in use notices a dead worker without it."""
    handler = signal.getsignal(signal.SIGCHLD)
    if getattr(handler, "__module__", "").startswith("torch."):

        def quietly(number: int, frame: FrameType | None) -> None:
            with contextlib.suppress(RuntimeError):
                handler(number, frame)

        signal.signal(signal.SIGCHLD, quietly)


def _is_in_a_phase(frame: FrameType | None) -> bool:
    """Anywhere else, an exception would end the whole run."""
    catcher = pytest.CallInfo.from_call.__code__
    return any(outer.f_code is catcher for outer, _ in traceback.walk_stack(frame))


def fail_with_verdict(report: pytest.TestReport, message: str) -> None:
    """Put the message first in the short summary, the long report and JUnit XML."""
    text = message
    if str(report.when) == CRASHED:
        report.when = "call"
    elif report.longrepr and not isinstance(report.longrepr, tuple):
        # A forked child has done this already, but only the text survives the way back.
        details = report.longreprtext
        text = details if details.startswith(message) else f"{message}\n\n{details}"
    path, line, _ = report.location
    report.longrepr = ReprExceptionInfo(
        reprtraceback=ReprTraceback([ReprEntryNative([text + "\n"])], None, "native"),
        reprcrash=ReprFileLocation(path, (line or 0) + 1, message),
    )
    if str(report.outcome) != "rerun":
        report.outcome = "failed"
    # A hang is not the failure that an xfail marker expects.
    vars(report).pop("wasxfail", None)
