"""One job's watcher, in a thread of its own so that it can delay no other."""

import threading
from collections.abc import Sequence

from hangwatch.bus.control import ProcessStatus, UnitStatus
from hangwatch.judge.judge import Assessment
from hangwatch.linux import procfs
from hangwatch.linux.access import may_trace_anything
from hangwatch.linux.procfs import Stat
from hangwatch.linux.table import ProcessTable
from hangwatch.masking.secrets import Secrets
from hangwatch.observe.lineage import Lineage
from hangwatch.orphans.model import Identity, JobRecord
from hangwatch.watch.cases import Restraint
from hangwatch.watch.fleet import open_watcher
from hangwatch.watch.watcher import INTERVAL, Watcher
from hangwatch_agent.config import Policy
from hangwatch_agent.fuse import Fuse
from hangwatch_agent.reporter import AgentReporter

MAX_SHOWN_PROCESSES = 256
_LONGEST_RETRY_SECONDS = 60
_LAST_LOOK_SECONDS = 1.0


def _units(assessment: Assessment) -> tuple[UnitStatus, ...]:
    view = assessment.view
    stalled = {verdict.graph.unit.key for verdict in assessment.verdicts}
    return tuple(
        UnitStatus(
            kind=unit.kind,
            test=unit.test,
            quiet_seconds=round(view.now - max(assessment.progress.get(unit.key, view.now), 0), 1),
            stalled=unit.key in stalled,
            processes=tuple(
                ProcessStatus(pid=p.pid, role=view.role(p), rank=view.rank(p))
                for p in unit.live[:MAX_SHOWN_PROCESSES]
            ),
        )
        for unit in assessment.units
    )


class JobWatch:
    """The main loop sets `owners` and `known`, the job's processes; it reads `units` and `seen`."""

    def __init__(
        self,
        job: JobRecord,
        policy: Policy,
        table: ProcessTable,
        reporter: AgentReporter,
        fuse: Fuse,
    ) -> None:
        self.policy = policy
        self.owners = job.owners
        self.known: Sequence[Identity] = job.owners
        self.seen: Sequence[Identity] = ()
        self.units: tuple[UnitStatus, ...] = ()
        self.secrets = Secrets()
        self._job, self._table, self._reporter, self._fuse = job, table, reporter, fuse
        self._stop = threading.Event()
        self.thread = threading.Thread(target=self._run, name=f"job {job.root.pid}", daemon=True)

    def stop(self) -> None:
        self._stop.set()

    def _adopt(self, lineage: Lineage, known: Sequence[Identity]) -> None:
        """Other ranks of a bare group, and what left the tree before this watcher began."""
        for pid, start in known:
            stat = None if pid in lineage.members else procfs.stat(pid)
            if stat and stat.start == start and not stat.exited:
                lineage.adopt(stat, stat.ppid)

    def _first_owner(self) -> Stat | None:
        """One that has lost its memory is exiting, and that work would look like progress."""
        for pid, start in self.owners:
            stat = procfs.stat(pid)
            is_there = stat is not None and stat.start == start and not stat.exited
            if stat and is_there and (stat.has_memory or stat.state == "Z"):
                return stat
        return None

    def _open(self, root: Stat) -> Watcher:
        lineage, settings = Lineage(root, self._table), self.policy.settings
        watcher = open_watcher(lineage, self._job.origin, settings, self._reporter, None)
        watcher.cases.restraint = Restraint(self._fuse.admit, self.policy.dry_run)
        if may_trace_anything():
            watcher.tracer_pid = 0  # Yama has room for one, which a user's `attach` may need.
        return watcher

    def _step(self, watcher: Watcher) -> float:
        lineage = watcher.observer.lineage
        self._adopt(lineage, self.known)
        delay = watcher.step()
        self.seen = [Identity(pid, member.stat.start) for pid, member in lineage.members.items()]
        self.secrets = watcher.observer.secrets
        self.units = _units(watcher.assessment) if watcher.assessment else ()
        return delay

    def _run(self) -> None:
        watcher, delay, failures = None, 0.0, 0
        while not self._stop.wait(delay):
            try:
                delay = INTERVAL
                if owner := self._first_owner():
                    watcher = watcher or self._open(owner)
                    delay, failures = self._step(watcher), 0
            except Exception as error:
                if (failures := failures + 1) == 1:
                    self._complain(error)
                delay = min(failures, _LONGEST_RETRY_SECONDS)
        if watcher:
            self._close(watcher)

    def _close(self, watcher: Watcher) -> None:
        try:
            try:
                # A reported test may have recovered just before its job ended.
                watcher.assess(deadline=_LAST_LOOK_SECONDS)
                assert watcher.assessment is not None
                watcher.cases.follow(watcher.assessment)
            finally:
                watcher.close()
        except Exception as error:
            self._complain(error)
        if watcher.cases.found_stall:
            self._reporter.release(self._job.origin.job.pid)

    def _complain(self, error: Exception) -> None:
        reason = self.secrets.mask(repr(error))
        self._reporter.error(f"watching job {self._job.root.pid} failed: {reason}")
