"""Interrupting a stuck test in place, and making its report carry the verdict."""

import contextlib
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import pytest
from _pytest._code.code import ReprEntryNative, ReprExceptionInfo, ReprFileLocation, ReprTraceback

# Ignored by default, so one that comes too late, or after an exec, harms nothing.
INTERRUPT = getattr(signal, "SIGURG", None)
# The phase that xdist and pytest-forked give to the report of a process that died.
CRASHED = "???"


class Interrupter:
    """Raises `verdict()` in the main thread when the watcher's signal comes, if there is one."""

    def __init__(self, verdict: Callable[[], str | None]) -> None:
        self._verdict = verdict
        self._handler = self._interrupt
        self._runs_in_main_thread = threading.current_thread() is threading.main_thread()

    def choose_signal(self, watched: bool) -> int | None:
        """The signal that would interrupt a test now. A job's own handler is never replaced."""
        if not self._runs_in_main_thread:
            return None
        if watched and INTERRUPT:
            handler = signal.getsignal(INTERRUPT)
            if handler is signal.SIG_DFL:
                signal.signal(INTERRUPT, self._handler)
            if handler is signal.SIG_DFL or handler is self._handler:
                return int(INTERRUPT)
        is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        return int(signal.SIGINT) if is_default else None

    def disarm(self) -> None:
        if INTERRUPT and signal.getsignal(INTERRUPT) is self._handler:
            signal.signal(INTERRUPT, signal.SIG_DFL)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        if (message := self._verdict()) is not None:
            # A BaseException, and one after which pytest tears fixtures down properly.
            pytest.fail(message)


def force_failure(outcome: Any, message: str, interrupt: BaseException | None) -> None:
    """Make a hook's `outcome` a failure, with the traceback of the interrupt that it replaces."""
    failure = pytest.fail.Exception(message, pytrace=interrupt is not None)
    failure.__traceback__ = interrupt.__traceback__ if interrupt else None
    if not hasattr(outcome, "force_exception"):
        raise failure  # how it was done before pluggy 1.1
    outcome.force_exception(failure)


def abandon_unfinished_fixtures(item: pytest.Item) -> None:
    """pytest would neither finalise nor set up again a fixture that a KeyboardInterrupt cut off."""
    by_name = getattr(getattr(item, "_request", None), "_arg2fixturedefs", {})
    for fixtures in by_name.values():
        for fixture in fixtures:
            if fixture.cached_result is None and getattr(fixture, "_finalizers", None):
                # A result to finalise, under a key that no request has.
                fixture.cached_result = (None, object(), None)


def pending_teardown(item: pytest.Item) -> dict[Any, Any]:
    """The nodes that are set up, each with the live list of its remaining finalisers."""
    return dict(item.session._setupstate.stack)


def resume_teardown(item: pytest.Item, nextitem: pytest.Item | None, nodes: dict[Any, Any]) -> None:
    """pytest drops a node's finalisers at a KeyboardInterrupt, and then refuses the next test."""
    state = item.session._setupstate
    state.stack = nodes
    # The test has failed already, and with the better explanation.
    with contextlib.suppress(Exception, pytest.fail.Exception):
        state.teardown_exact(nextitem)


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
