"""Follows a pytest process through its tests, and tells the watcher where it is.

The hook wrappers are old-style ones, which pytest 7 with an early pluggy also has.
"""

import os
from collections.abc import Generator
from itertools import count
from typing import Any, ClassVar

import pytest

from hangwatch.injob import layout, recovery
from hangwatch.injob.ledger import Ledger
from hangwatch.injob.marker import read_marker
from hangwatch.injob.outlet import outlet

Wrapper = Generator[None, Any, None]

outermost = pytest.hookimpl(hookwrapper=True, tryfirst=True)

_FAILURES = ("failed", "error", "rerun")

# One process may hold several sessions in turn, and the counts only grow.
_changes = count(1)
_attempts = count(1)


class Attempt:
    """One run of one test. A rerun is another."""

    def __init__(self, item: pytest.Item) -> None:
        self.item = item
        self.test = layout.clip(item.nodeid, layout.MAX_TEST)
        self.marker_error: str | None = None
        try:
            timeouts = read_marker(item)
        except ValueError as error:
            timeouts, self.marker_error = {}, f"@pytest.mark.hangwatch: {error}"
        self.stall_timeout = str(timeouts.get("stall_timeout") or "")
        self.timeout = str(timeouts.get("timeout") or "")
        self.has_begun = False
        self.is_in_phase = False
        self.is_in_ledger = False
        self.has_raised = False
        self.outcome: str | None = None


class Tracker:
    """The hooks of the process's outermost pytest session."""

    current: ClassVar["Tracker | None"] = None

    def __init__(self, config: pytest.Config, on_terminal: bool) -> None:
        self._worker: str = getattr(config, "workerinput", {}).get("workerid", "")
        self._role: str | None = "worker" if self._worker else "controller"
        self._on_terminal = on_terminal
        self._debugs = any(config.getoption(name, False) for name in ("usepdb", "trace"))
        self._is_in_pdb = False
        self._is_forked = False
        self._attempt: Attempt | None = None
        self._attempt_number = "0"
        self._ledger: Ledger | None = None
        self._verdicts: dict[str, str] = {}
        self._interrupter = recovery.Interrupter(self._verdict_to_raise)
        Tracker.current = self
        self._enter("collection")

    @property
    def stands_down(self) -> bool:
        return self._on_terminal and (self._debugs or self._is_in_pdb)

    def stop(self) -> None:
        if self._role:
            self._enter("finish")
            self._interrupter.disarm()
            Tracker.current = None

    def after_fork(self) -> None:
        """Only a fork between a test's start and its setup is there to run that test."""
        attempt = self._attempt
        if attempt and not attempt.has_begun:
            self._is_forked = True
        else:
            self._role, self._attempt, Tracker.current = None, None, None

    def _enter(self, phase: str) -> None:
        if self._role is None:
            return
        self._phase = phase
        outlet.notice_greeting()
        attempt = self._attempt if phase not in ("idle", "finish") else None
        interrupt = None
        if attempt and attempt.is_in_phase:
            interrupt = self._interrupter.choose_signal(watched=bool(outlet.watchers.pids))
        outlet.publish(
            layout.PYTEST_SLOT,
            self._role,
            self._worker,
            phase,
            attempt.test if attempt else "",
            str(next(_changes)),
            self._attempt_number,
            attempt.stall_timeout if attempt else "",
            attempt.timeout if attempt else "",
            "1" if self.stands_down else "",
            str(interrupt or ""),
        )

    def _start_attempt(self, item: pytest.Item) -> Attempt:
        outlet.attend()
        # Whatever is in the mailbox was meant for an earlier attempt.
        outlet.take_verdicts()
        self._verdicts.clear()
        self._attempt = attempt = Attempt(item)
        self._attempt_number = str(next(_attempts))
        self._record_start(attempt)
        return attempt

    def _record_start(self, attempt: Attempt) -> None:
        if outlet.watchers.pids and self._role != "forked-test":
            self._ledger = self._ledger or Ledger(outlet.watchers.ledger, self._worker or "main")
            self._ledger.start(attempt.item.nodeid)
            attempt.is_in_ledger = True

    def _end_attempt(self) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt and attempt.is_in_ledger and self._ledger and self._role != "forked-test":
            self._ledger.end(attempt.outcome or "interrupted")

    def _verdict_for(self, test: str) -> str | None:
        self._verdicts.update(outlet.take_verdicts())
        return self._verdicts.get(test)

    def _verdict_to_raise(self) -> str | None:
        attempt = self._attempt
        return self._verdict_for(attempt.test) if attempt and attempt.is_in_phase else None

    def _run_phase(
        self, item: pytest.Item, phase: str, nextitem: pytest.Item | None = None
    ) -> Wrapper:
        __tracebackhide__ = True
        attempt = self._attempt
        if attempt is None or attempt.item is not item:
            yield
            return
        if phase == "setup":
            attempt = self._begin(attempt)
        nodes = recovery.pending_teardown(item) if phase == "teardown" else None
        attempt.is_in_phase = True
        self._enter(phase)
        outcome = yield
        attempt.is_in_phase = False
        error = outcome.excinfo and outcome.excinfo[1]
        if (verdict := self._verdict_for(attempt.test)) is not None:
            if isinstance(error, KeyboardInterrupt) or not (error or attempt.has_raised):
                recovery.force_failure(outcome, verdict, error)
            attempt.has_raised = True
            if isinstance(error, KeyboardInterrupt):
                recovery.abandon_unfinished_fixtures(item)
                if nodes:
                    recovery.resume_teardown(item, nextitem, nodes)
        elif attempt.marker_error and phase == "setup" and not error:
            recovery.force_failure(outcome, attempt.marker_error, None)
        if phase == "teardown":
            self._enter("idle")

    def _begin(self, attempt: Attempt) -> Attempt:
        if attempt.has_begun:
            self._end_attempt()
            attempt = self._start_attempt(attempt.item)
        elif self._is_forked:
            self._role = "forked-test"
            outlet.attend()
            if self._ledger:
                self._ledger.announce()
        attempt.has_begun = True
        return attempt

    @outermost
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        if self._role is None:
            yield
            return
        self._start_attempt(item)
        self._enter("setup")
        yield
        self._end_attempt()
        if self._phase != "idle":
            self._enter("idle")

    @outermost
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        yield from self._run_phase(item, "setup")

    @outermost
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        yield from self._run_phase(item, "call")

    @outermost
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> Wrapper:
        yield from self._run_phase(item, "teardown", nextitem)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (attempt := self._attempt) is None:
            # xdist's controller keeps a verdict only while its worker might still die.
            if report.when == "teardown" and self._verdict_for(_key(report.nodeid)) is not None:
                del self._verdicts[_key(report.nodeid)]
            return
        if (verdict := self._verdict_for(attempt.test)) is not None:
            is_last_chance = report.when == "teardown" and attempt.outcome not in _FAILURES
            if not report.passed or is_last_chance:
                recovery.fail_with_verdict(report, verdict)
        if attempt.outcome not in _FAILURES and (report.when == "call" or not report.passed):
            attempt.outcome = _outcome(report)

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        # A worker that was ended between tests is charged with its next one.
        for test in (_key(crashitem), ""):
            if self._verdict_for(test) is not None:
                recovery.fail_with_verdict(report, self._verdicts.pop(test))
                return

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodeready(self) -> None:
        # The ended worker's replacement is here, so a later crash has a cause of its own.
        if self._verdict_for("") is not None:
            del self._verdicts[""]

    def pytest_collectstart(self) -> None:
        if self._attempt is None:
            self._enter("collection")

    @outermost
    def pytest_runtestloop(self) -> Wrapper:
        self._enter("idle")
        yield

    @outermost
    def pytest_sessionfinish(self) -> Wrapper:
        self._enter("finish")
        yield

    def pytest_enter_pdb(self) -> None:
        self._is_in_pdb = True
        self._enter(self._phase)

    def pytest_leave_pdb(self) -> None:
        self._is_in_pdb = False
        self._enter(self._phase)


def _key(nodeid: str) -> str:
    return layout.clip(nodeid, layout.MAX_TEST)


def _outcome(report: pytest.TestReport) -> str:
    if hasattr(report, "wasxfail"):
        return "xfailed" if report.skipped else "xpassed"
    return "error" if report.failed and report.when in ("setup", "teardown") else report.outcome


def _after_fork() -> None:
    if Tracker.current:
        Tracker.current.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
