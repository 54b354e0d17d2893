"""`run`: the main thread only minds the child, so no fault in watching can harm the job."""

import os
import signal
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hangwatch.errors import HangwatchError
from hangwatch.incident.model import Action
from hangwatch.injob.names import LEDGER_VARIABLE, WATCHER_VARIABLE
from hangwatch.observe import procfs
from hangwatch.observe.access import require_own_proc, stack_obstacle
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.origin import Origin, describe_job
from hangwatch.observe.table import ProcessTable
from hangwatch.settings import Settings
from hangwatch.watch import child as children
from hangwatch.watch.child import CANCELLING, Child
from hangwatch.watch.reporter import Reporter
from hangwatch.watch.retries import Retries

if TYPE_CHECKING:
    from hangwatch.watch.watcher import Watcher

STALLED = 124
# After a cancelling signal. GitHub follows its SIGINT with SIGTERM after 7.5 s.
EVIDENCE_SECONDS = 2.2
JOB_EXIT_SECONDS = 4.0
CLEARED_SECONDS = 6.3
FINISH_SECONDS = 30.0
# A command that ends at once need not wait for the watcher's imports.
_FIRST_SAMPLE_SECONDS = 0.05


def _lineage_of(child: Child) -> Lineage:
    require_own_proc()
    assert child.stat is not None
    return Lineage(child.stat, ProcessTable(), child.is_the_jobs)


class _WatchingThread(threading.Thread):
    def __init__(
        self,
        child: Child,
        origin: Origin,
        settings: Settings,
        reporter: Reporter,
        ledger: str | None,
    ) -> None:
        super().__init__(name="watcher", daemon=True)
        self.child, self.origin, self.settings, self.reporter = child, origin, settings, reporter
        self.ledger = ledger
        self.watcher: Watcher | None = None
        self.wake, self.witnessed, self.job_ended = (threading.Event() for _ in range(3))
        self.cancelled: str | None = None
        self.evidence_seconds = 0.0
        self.cleared: tuple[Action, ...] = ()

    def run(self) -> None:
        try:
            if not (self.job_ended.wait(_FIRST_SAMPLE_SECONDS) and self.child.has_left_nothing()):
                self._watch()
        except Exception as error:
            self.reporter.warn(f"watching failed, and the job goes on unwatched: {error!r}")
        finally:
            self.witnessed.set()

    def _watch(self) -> None:
        from hangwatch.watch.fleet import open_watcher

        watcher = self.watcher = open_watcher(
            _lineage_of(self.child), self.origin, self.settings, self.reporter, self.ledger
        )
        retries = Retries(self.reporter.warn)
        while not self.job_ended.is_set() and not self.cancelled:
            self.wake.wait(retries.attempt(watcher.step))
        if self.cancelled:
            watcher.witness_cancellation(self.cancelled, self.evidence_seconds)
        self.witnessed.set()
        self.job_ended.wait()
        watcher.finish(self.cancelled, self.cleared)


class Supervisor:
    def __init__(
        self,
        command: Sequence[str],
        settings: Settings,
        reporter: Reporter,
        ledger: str | None,
        mask: set[int | signal.Signals],
    ) -> None:
        """Starts the command, or raises OSError."""
        environment = children.original_environment()
        environment[WATCHER_VARIABLE.encode()] = str(os.getpid()).encode()
        environment.pop(LEDGER_VARIABLE.encode(), None)
        if ledger:
            environment[LEDGER_VARIABLE.encode()] = os.fsencode(ledger)
        if obstacle := stack_obstacle():
            reporter.warn(f"stacks will not be readable: {obstacle}")
        self._settings, self._reporter = settings, reporter
        self._child = child = Child(command, environment, mask)
        # Bytes that are not UTF-8 have become surrogates, which JSON cannot hold.
        argv = tuple(procfs.decode(os.fsencode(word)) for word in command)
        variables = {procfs.decode(k): procfs.decode(v) for k, v in environment.items()}
        origin = describe_job(child.pid, argv, os.getpid(), variables)
        children.let_go_of_standard_streams()
        self._thread = _WatchingThread(child, origin, settings, reporter, ledger)
        self._cancelled_at: float | None = None
        self._interrupted_at: float | None = None
        self._signal = 0

    def _cancel(self, number: int, *, job_has_it: bool) -> None:
        self._cancelled_at, self._signal, thread = time.monotonic(), number, self._thread
        # A job that already has the signal is dying, and only what was seen before is evidence.
        thread.evidence_seconds = 0 if job_has_it else EVIDENCE_SECONDS
        thread.cancelled = f"the job was cancelled by {signal.Signals(number).name}"
        thread.wake.set()
        if not job_has_it:
            thread.witnessed.wait(EVIDENCE_SECONDS + 0.3)

    def _mind(self, seconds: float) -> None:
        if (received := self._child.wait(seconds)) is None:
            return
        number, job_has_it, from_terminal = received
        if number == signal.SIGINT and from_terminal:
            # A shell or a debugger takes Ctrl-C and goes on. It cancels only a job that exits.
            self._interrupted_at = time.monotonic()
        elif number in CANCELLING and self._cancelled_at is None:
            self._cancel(number, job_has_it=job_has_it)
        if not job_has_it:
            self._child.forward(number)

    def _clear_tree(self, grace: float, patience: float) -> list[Action]:
        """With a lineage of its own, so that it works even if watching has failed."""
        from hangwatch.act.ender import Ender

        try:
            lineage = _lineage_of(self._child)
        except HangwatchError as error:
            self._reporter.warn(f"only the command itself can be ended: {error}")
            self._child.forward(signal.SIGKILL)
            return []
        actions = Ender(lineage, self._settings.keep, lineage.refresh).end(None, grace, patience)
        for action in actions:
            if action.outcome in ("unkillable", "denied"):
                self._reporter.warn(f"pid {action.pid} could not be killed")
        self._child.reap()
        return actions

    def _await_job(self) -> bool:
        """Whether the job had to be ended because it outstayed a cancellation."""
        while self._child.code is None:
            if self._cancelled_at is None:
                self._mind(60)
            elif (left := self._cancelled_at + JOB_EXIT_SECONDS - time.monotonic()) > 0:
                self._mind(left)
            else:
                self._thread.cleared = tuple(self._clear_tree(grace=1.0, patience=1.0))
                return True
        is_recent = (
            self._interrupted_at and time.monotonic() - self._interrupted_at < CLEARED_SECONDS
        )
        if is_recent and self._child.code and self._cancelled_at is None:
            self._cancel(signal.SIGINT, job_has_it=True)
        return False

    def run(self) -> int:
        thread, child = self._thread, self._child
        try:
            thread.start()
        except RuntimeError as error:
            self._reporter.warn(f"watching failed, and the job goes on unwatched: {error}")
        was_cleared = self._await_job()
        thread.job_ended.set()
        thread.wake.set()
        limit = time.monotonic() + FINISH_SECONDS + self._settings.kill_grace
        while thread.is_alive() and time.monotonic() < limit:
            thread.join(0.05)
            self._mind(0)
            if self._cancelled_at is not None:
                limit = min(limit, self._cancelled_at + CLEARED_SECONDS)
        if self._cancelled_at is not None and not was_cleared and not child.has_left_nothing():
            self._clear_tree(grace=0.2, patience=0.3)
        child.close()
        if was_cleared or child.code is None:
            return 128 + self._signal
        cases = thread.watcher.cases if thread.watcher else None
        if cases and (cases.ended_job or (cases.ended_part and child.code == 0)):
            return STALLED
        return child.code if child.code >= 0 else 128 - child.code
