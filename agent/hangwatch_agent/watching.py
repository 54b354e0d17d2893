"""One job's watcher, in a thread of its own so that it can delay no other."""

import os
import threading
import time
from collections.abc import Sequence

from hangwatch.bus.control import ProcessStatus, UnitStatus
from hangwatch.explain.signs import sign_text
from hangwatch.linux import procfs
from hangwatch.linux.procfs import Stat
from hangwatch.linux.table import ProcessTable
from hangwatch.linux.tracing import is_capable
from hangwatch.masking.secrets import Secrets
from hangwatch.observe.lineage import Lineage
from hangwatch.orphans.model import Identity, JobRecord
from hangwatch.watch.cases import Restraint
from hangwatch.watch.loop import Failure, Loop
from hangwatch.watch.watcher import INTERVAL, Watcher
from hangwatch_agent.config import Policy
from hangwatch_agent.durations import DurationStore, JobDurations
from hangwatch_agent.fuse import Fuse
from hangwatch_agent.reporter import AgentReporter

MAX_SHOWN_PROCESSES = 256
_LONGEST_PAUSE_SECONDS = 60


def _units(watcher: Watcher, *, with_pace: bool) -> tuple[UnitStatus, ...]:
    view, units = watcher.present()
    stalled = {stall.key for stall in watcher.stalls}
    return tuple(
        UnitStatus(
            kind=unit.kind,
            test=unit.test,
            quiet_seconds=round(view.now - max(sign.at if sign else view.now, 0), 1),
            stalled=unit.key in stalled,
            last_sign=sign_text(view, sign) if sign else None,
            pace=watcher.pace_text(view, unit) if with_pace else None,
            processes=tuple(
                ProcessStatus(pid=p.pid, role=view.role(p), rank=view.rank(p))
                for p in unit.live[:MAX_SHOWN_PROCESSES]
            ),
        )
        for unit, sign in units
    )


class JobWatch:
    """The main loop sets `owners` and `known`, the job's processes; it reads `seen`.

    `units` is up to date once the event that `ask` returns is set.
    """

    def __init__(
        self,
        job: JobRecord,
        policy: Policy,
        table: ProcessTable,
        reporter: AgentReporter,
        fuse: Fuse,
        history: DurationStore,
    ) -> None:
        self.policy, self._history = policy, history
        self.owners = job.owners
        self.known: Sequence[Identity] = job.owners
        self.seen: Sequence[Identity] = ()
        self.units: tuple[UnitStatus, ...] = ()
        self.secrets = Secrets()
        self._job, self._table, self._reporter, self._fuse = job, table, reporter, fuse
        self._stop, self._wake, self._described = (threading.Event() for _ in range(3))
        self._described.set()
        self._loop: Loop | None = None
        self._failures = 0
        self.thread = threading.Thread(target=self._run, name=f"job {job.root.pid}", daemon=True)

    def stop(self) -> None:
        self._stop.set()
        self._wake.set()

    def ask(self) -> threading.Event:
        if not self._described.is_set():
            self._wake.set()
        return self._described

    def _describe(self, watcher: Watcher) -> None:
        self.units = _units(watcher, with_pace=True)
        self._described.set()

    def _wait(self, seconds: float) -> bool:
        """True if it is to stop. Only this thread may read the watcher, so it answers meanwhile."""
        until = time.monotonic() + seconds
        while not self._stop.is_set() and self._wake.wait(max(until - time.monotonic(), 0)):
            self._wake.clear()
            if self._loop and not self._described.is_set():
                self._loop.attempt(self._describe)
        return self._stop.is_set()

    def _adopt(self, lineage: Lineage, known: Sequence[Identity]) -> None:
        """Add the other ranks of a group with no launcher, and what left the tree earlier."""
        for pid, start in known:
            stat = None if pid in lineage.members else procfs.stat(pid)
            if stat and stat.start == start and not stat.exited:
                lineage.adopt(stat, stat.ppid)

    def _first_owner(self) -> Stat | None:
        """The first that lives. One with no memory is exiting, which would look like progress."""
        for pid, start in self.owners:
            stat = procfs.stat(pid)
            is_there = stat is not None and stat.start == start and not stat.exited
            if stat and is_there and (stat.has_memory or stat.state == "Z"):
                return stat
        return None

    def _open(self) -> Watcher | None:
        if (root := self._first_owner()) is None:
            return None
        return Watcher(
            Lineage(root, self._table),
            self._job.origin,
            self.policy.settings,
            self._reporter,
            restraint=Restraint(self._fuse.admit, self.policy.dry_run),
            # Yama has room for one tracer, which a user's `attach` may need.
            tracer_pid=0 if is_capable() else os.getpid(),
            ledger=None,
            durations=JobDurations(self._history, self._job),
        )

    def _step(self, watcher: Watcher) -> float:
        if not self._first_owner():
            return INTERVAL
        lineage = watcher.observer.lineage
        self._adopt(lineage, self.known)
        assessed, delay = watcher.assessment, watcher.step()
        self.seen = [Identity(pid, member.stat.start) for pid, member in lineage.members.items()]
        self.secrets = watcher.observer.secrets
        self._described.clear()
        # The next step may take too long for a question to wait.
        if watcher.assessment is not assessed:
            self.units = _units(watcher, with_pace=False)
        self._failures = 0
        return delay

    def _run(self) -> None:
        """The agent outlives its faults, so a loop that has given up is followed by a new one."""
        while not self._stop.is_set():
            self._loop = loop = Loop(self._open, self._tell)
            loop.run(self._step, self._wait)
            self._described.set()
            if loop.watcher:
                loop.attempt(Watcher.take_last_look)
            loop.close()
            self._stop.wait(min(self._failures, _LONGEST_PAUSE_SECONDS))
            if loop.watcher and loop.watcher.cases.found_stall:
                self._reporter.release(self._job.origin.job.pid)

    def _tell(self, failure: Failure) -> None:
        """A fault that lasts is logged once."""
        self._failures += 1
        if self._failures == 1:
            self._reporter.error(f"watching job {self._job.root.pid} failed: {failure.reason}")
