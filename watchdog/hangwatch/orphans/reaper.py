"""One job's orphans: their stacks, the incident, the kill and what is left behind."""

import contextlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from hangwatch.act.ender import Ender
from hangwatch.config.settings import Settings
from hangwatch.explain.describe import MAX_PROCESSES, describe_processes
from hangwatch.incident.model import Action, Incident, Process, Role
from hangwatch.judge.job.view import JobView
from hangwatch.judge.judge import Judge
from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.observe.holdings import HeldFiles
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.model import Request
from hangwatch.observe.observer import Observer
from hangwatch.observe.origin import Origin, read_origin
from hangwatch.orphans import proof
from hangwatch.orphans.kinds import rank_number
from hangwatch.orphans.model import Identity, Resident
from hangwatch.orphans.proof import Orphan
from hangwatch.watch.job_reporter import JobReporter
from hangwatch.watch.reporter import Reporter
from hangwatch.watch.sweep import orphans_incident, with_outcome

# Seen without its parent, a worker's fork looks like a worker, and a rank may look like nothing.
_ROLES: dict[str, Role] = {
    proof.WORKER_FORK: "forked-test",
    proof.FORKED_TEST: "forked-test",
    proof.RANK: "rank",
    proof.TORCHRUN_RANK: "rank",
    proof.TEST_RANK: "rank",
}


class Batch(NamedTuple):
    """`withheld` says why they are not to be ended. `earlier` is their incident, if they have one.

    `origin` is None where the job was never seen alive. `spared` stay, even as their descendants.
    """

    orphans: Sequence[Orphan]
    settings: Settings
    origin: Origin | None = None
    leftovers: Sequence[Resident] = ()
    spared: Collection[Identity] = ()
    dry_run: bool = False
    withheld: str | None = None
    earlier: Incident | None = None


class _SparingEnder(Ender):
    """Rules keep processes by more than a command line."""

    def __init__(self, observer: Observer, batch: Batch) -> None:
        super().__init__(observer.lineage, batch.settings.keep, observer.refresh)
        self._spared = batch.spared

    def kept(self) -> set[int]:
        members = self._lineage.members.items()
        spared = [pid for pid, m in members if Identity(pid, m.stat.start) in self._spared]
        return super().kept() | self._lineage.below(spared)


def _lineage(processes: Sequence[Resident], table: ProcessTable) -> Lineage | None:
    """Of those that are still the processes that were judged, oldest first."""
    stats = [s for p in processes if (s := procfs.stat(p.pid)) and s.start == p.start]
    if not (stats := [stat for stat in stats if not stat.exited]):
        return None
    lineage = Lineage(stats[0], table)
    for stat in stats[1:]:
        lineage.adopt(stat, stat.ppid)
    return lineage


def _observe(observer: Observer, settings: Settings, *, stacks: bool) -> JobView:
    judge = Judge(settings)
    judge.learn(observer.snapshot())
    if stacks:
        pids = tuple(p.pid for p in judge.history.live() if p.sample.python)[:MAX_PROCESSES]
        judge.learn(observer.look(Request(stacks=pids)))
    return JobView(judge.history)


def _leftovers(batch: Batch, of_orphans: Observer) -> tuple[Process, ...]:
    if (lineage := _lineage(batch.leftovers, of_orphans.lineage.table)) is None:
        return ()
    with contextlib.closing(Observer(lineage, of_orphans.origin, of_orphans.secrets)) as observer:
        view = _observe(observer, batch.settings, stacks=False)
    wanted = {process.pid for process in batch.leftovers}
    return describe_processes(view, [p for p in view.history.live() if p.pid in wanted])[0]


def _as_orphan(process: Process, orphan: Orphan | None) -> Process:
    """`orphan` is None for a fork that is newer than the proof."""
    reason = orphan.reason if orphan else "a descendant of an orphan"
    role, rank = _ROLES.get(reason, process.role), process.rank
    if orphan and role == "controller" and orphan.process.kind != "pytest":
        role = "helper"  # It has only inherited a test's variable.
    if orphan and role == "rank" and rank is None:
        rank = rank_number(orphan.process.variables)
    return msgspec.structs.replace(process, role=role, rank=rank, orphan_reason=reason)


def _describe(batch: Batch, observer: Observer, ender: Ender) -> Incident | None:
    view, kept = _observe(observer, batch.settings, stacks=True), ender.kept()
    doomed = [process for process in view.history.live() if process.pid not in kept]
    if not doomed:
        return None
    proved = {orphan.process.pid: orphan for orphan in batch.orphans}
    roots = {orphan.root.pid for orphan in batch.orphans}
    described, notes = describe_processes(view, doomed, roots)
    processes = tuple(_as_orphan(p, proved.get(p.pid)) for p in described)
    leftovers = _leftovers(batch, observer)
    return orphans_incident(observer, processes, len(doomed), leftovers, notes)


def _decide(batch: Batch, incident: Incident) -> Incident:
    if batch.withheld:
        return msgspec.structs.replace(
            incident, status="reported", decision=f"not ended: {batch.withheld}"
        )
    done = tuple(action for action in incident.actions if action.outcome != "dry-run")
    if batch.dry_run:
        would = (Action(pid=o.process.pid, signal=None, outcome="dry-run") for o in batch.orphans)
        return msgspec.structs.replace(
            incident, status="reported", decision="not ended: a dry run", actions=(*done, *would)
        )
    return msgspec.structs.replace(
        incident, status="ending", decision="ending: their job's owner is gone", actions=done
    )


def _end(batch: Batch, incident: Incident, observer: Observer, ender: Ender) -> Incident:
    with contextlib.closing(HeldFiles()) as files:
        for orphan in batch.orphans[:MAX_PROCESSES]:
            if observer.may_describe(orphan.process.pid):
                files.add(orphan.process.pid)
        actions = ender.end(None, batch.settings.kill_grace)
        left_files = tuple(sorted({*incident.left_files, *files.remaining()}))
    return msgspec.structs.replace(with_outcome(incident, actions), left_files=left_files)


def reap(batch: Batch, table: ProcessTable, reporter: Reporter) -> Incident | None:
    """The incident as last written; None if the orphans have gone by themselves."""
    if (lineage := _lineage([orphan.process for orphan in batch.orphans], table)) is None:
        return None
    # An orphan's own test variable is the very one to report, unless its job had it too.
    origin = read_origin(lineage.root.pid)._replace(outer_test=None)
    if batch.origin:
        origin = origin._replace(job=batch.origin.job, outer_test=batch.origin.outer_test)
    with contextlib.closing(Observer(lineage, origin)) as observer:
        ender = _SparingEnder(observer, batch)
        job_reporter = JobReporter(reporter, observer.secrets)
        if batch.earlier:
            observer.snapshot()  # For their secrets, which the names of their files may hold.
            incident = msgspec.structs.replace(batch.earlier, revision=batch.earlier.revision + 1)
        elif described := _describe(batch, observer, ender):
            incident = described
        else:
            return None
        incident = _decide(batch, incident)
        job_reporter.announce(incident, job_reporter.record(incident))
        if incident.status == "ending":
            incident = _end(batch, incident, observer, ender)
            job_reporter.record(incident)
            job_reporter.conclude(incident)
    return job_reporter.sealed(incident)
