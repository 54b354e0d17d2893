"""The watching that `run` does, in stages of which none raises."""

import os
import signal
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from hangwatch.config.settings import Settings
from hangwatch.incident.model import Action
from hangwatch.linux.access import require_own_proc
from hangwatch.linux.table import ProcessTable
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.origin import Origin
from hangwatch.watch.reporter import Reporter
from hangwatch.watch.retries import Retries
from hangwatch.watch.run.child import Child

if TYPE_CHECKING:
    from hangwatch.watch.watcher import Watcher

# A command that ends at once need not wait for the watcher's imports.
FIRST_SAMPLE_SECONDS = 0.05


def lineage_of(child: Child) -> Lineage:
    require_own_proc()
    assert child.stat is not None
    return Lineage(child.stat, ProcessTable(), child.is_the_jobs)


class Watching:
    """`run` is for a thread of its own. Without one, call `step`, `witness` and `finish`."""

    def __init__(
        self,
        child: Child,
        origin: Origin,
        settings: Settings,
        reporter: Reporter,
        ledger: str | None,
    ) -> None:
        self._child, self._origin, self._ledger = child, origin, ledger
        self._settings, self._reporter = settings, reporter
        self._retries = Retries(reporter.warn)
        self._has_failed = False
        self.is_done = False
        self.watcher: Watcher | None = None
        self.wake, self.witnessed, self.job_ended = (threading.Event() for _ in range(3))
        self.cancelled: str | None = None
        self.evidence_seconds = 0.0
        self.cleared: tuple[Action, ...] = ()

    def run(self) -> None:
        self.job_ended.wait(FIRST_SAMPLE_SECONDS)
        while not (self.job_ended.is_set() or self.cancelled):
            self.wake.wait(self.step())
        self.witness()
        self.job_ended.wait()
        self.finish()
        self.is_done = True
        # The main thread waits for signals, since it must go on reaping.
        os.kill(os.getpid(), signal.SIGCHLD)

    def step(self) -> float | None:
        """The delay before the next; None if watching has failed for good."""
        return self._guarded(lambda watcher: self._retries.attempt(watcher.step))

    def witness(self) -> None:
        """Record the state of a job that is being cancelled."""
        if reason := self.cancelled:
            self._guarded(lambda w: w.witness_cancellation(reason, self.evidence_seconds))
        self.witnessed.set()

    def finish(self) -> None:
        self._guarded(lambda watcher: watcher.finish(self.cancelled, self.cleared))

    def _guarded(self, stage: Callable[["Watcher"], float | None]) -> float | None:
        try:
            return stage(watcher) if not self._has_failed and (watcher := self._open()) else None
        except Exception as error:
            self._has_failed = True
            self._reporter.warn(f"watching failed, and the job goes on unwatched: {error!r}")
            return None

    def _open(self) -> "Watcher | None":
        """None if the job was over before there was anything to watch."""
        if not (self.watcher or (self.job_ended.is_set() and self._child.has_left_nothing())):
            from hangwatch.watch.fleet import open_watcher

            self.watcher = open_watcher(
                lineage_of(self._child), self._origin, self._settings, self._reporter, self._ledger
            )
        return self.watcher
