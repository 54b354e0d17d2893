"""Recovery for a watcher that arrives when the test is stuck already.

No handler of ours is in place then, so it sends SIGINT. The wrappers are old-style ones, which
pytest 7 with an early pluggy also has.
"""

import contextlib
from collections.abc import Callable, Generator
from typing import Any

import pytest

from hangwatch.injob.tracebacks import with_line_numbers

Wrapper = Generator[None, Any, None]

outermost = pytest.hookimpl(hookwrapper=True, tryfirst=True)


class LateWatcherRecovery:
    """Turns a KeyboardInterrupt into the test's failure, if there is a verdict on the test."""

    def __init__(self, verdict: Callable[[], str | None]) -> None:
        self._verdict = verdict

    @outermost
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        if message := self._interrupted_by_watcher(outcome := (yield)):
            _abandon_unfinished_fixtures(item)
            _force_failure(outcome, message)

    # A test may ask for a fixture while it runs.
    pytest_runtest_call = pytest_runtest_setup

    @outermost
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> Wrapper:
        state = item.session._setupstate
        nodes = state.stack.copy()
        if message := self._interrupted_by_watcher(outcome := (yield)):
            # pytest has dropped the node's other finalisers, and would refuse the next test.
            state.stack = nodes
            with contextlib.suppress(Exception, pytest.fail.Exception):
                state.teardown_exact(nextitem)
            _force_failure(outcome, message)

    def _interrupted_by_watcher(self, outcome: Any) -> str | None:
        excinfo = outcome.excinfo
        return self._verdict() if excinfo and isinstance(excinfo[1], KeyboardInterrupt) else None


def _force_failure(outcome: Any, message: str) -> None:
    __tracebackhide__ = True
    failure = pytest.fail.Exception(message).with_traceback(with_line_numbers(outcome.excinfo[2]))
    if not hasattr(outcome, "force_exception"):
        raise failure  # how it was done before pluggy 1.1
    outcome.force_exception(failure)


def _abandon_unfinished_fixtures(item: pytest.Item) -> None:
    """pytest would neither finalise nor set up again a fixture that a KeyboardInterrupt cut off."""
    by_name = getattr(getattr(item, "_request", None), "_arg2fixturedefs", {})
    for fixtures in by_name.values():
        for fixture in fixtures:
            if fixture.cached_result is None and getattr(fixture, "_finalizers", None):
                # A result to finalise, under a key that no request has.
                fixture.cached_result = (None, object(), None)
