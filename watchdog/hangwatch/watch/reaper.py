"""Observes orphans that a search of the machine has found, and disposes of them."""

import contextlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hangwatch.act.ender import Ender
from hangwatch.config.settings import Settings
from hangwatch.explain.describe import MAX_PROCESSES, describe_processes
from hangwatch.incident.model import Action, Incident, Process
from hangwatch.judge.decision import Decision, Reason
from hangwatch.judge.job.view import JobView
from hangwatch.judge.judge import Judge
from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.model import Request
from hangwatch.observe.observer import Observer
from hangwatch.observe.origin import Origin, read_origin
from hangwatch.orphans.model import Identity, Orphan, Resident
from hangwatch.watch.disposal import dispose, orphans_incident
from hangwatch.watch.job_reporter import JobReporter
from hangwatch.watch.reporter import Reporter

END = Decision(True, Reason.OWNER_GONE)


class Batch(NamedTuple):
    """One job's orphans, oldest first. `earlier` is their incident, if they have one.

    `origin` is None where the job was never seen alive. `spared` stay, even as their descendants.
    """

    orphans: Sequence[Orphan]
    settings: Settings
    decision: Decision
    origin: Origin | None = None
    leftovers: Sequence[Resident] = ()
    spared: Collection[Identity] = ()
    earlier: Incident | None = None


def _lineage(processes: Sequence[Resident], table: ProcessTable) -> Lineage | None:
    """A lineage of `processes`, given oldest first, without those that have exited since."""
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


def _describe(batch: Batch, observer: Observer, ender: Ender) -> Incident | None:
    view, kept = _observe(observer, batch.settings, stacks=True), ender.kept()
    doomed = [process for process in view.history.live() if process.pid not in kept]
    if not doomed:
        return None
    roots = {orphan.root.pid for orphan in batch.orphans}
    leftovers = _leftovers(batch, observer)
    return orphans_incident(observer, view, doomed, batch.orphans, leftovers, first=roots)


def _actions_so_far(batch: Batch, incident: Incident) -> tuple[Action, ...]:
    """What an earlier dry run would have done is dropped by an ending, or by another dry run."""
    done = tuple(action for action in incident.actions if action.outcome != "dry-run")
    if batch.decision.reason is Reason.DRY_RUN:
        would = (Action(pid=o.process.pid, signal=None, outcome="dry-run") for o in batch.orphans)
        return (*done, *would)
    return done if batch.decision.end else incident.actions


def reap(batch: Batch, table: ProcessTable, reporter: Reporter) -> Incident | None:
    """The incident as last written; None if the orphans have gone by themselves."""
    if (lineage := _lineage([orphan.process for orphan in batch.orphans], table)) is None:
        return None
    # The test in an orphan's variables is the one that left it, unless that test ran the whole job.
    origin = read_origin(lineage.root.pid)._replace(outer_test=None)
    if batch.origin:
        origin = origin._replace(job=batch.origin.job, outer_test=batch.origin.outer_test)
    with contextlib.closing(Observer(lineage, origin)) as observer:
        ender = Ender(lineage, batch.settings.keep, observer.refresh, batch.spared)
        job_reporter = JobReporter(reporter, observer.secrets)
        if batch.earlier:
            observer.snapshot()  # For their secrets, which the names of their files may hold.
            incident = replace(batch.earlier, revision=batch.earlier.revision + 1)
        elif described := _describe(batch, observer, ender):
            incident = described
        else:
            return None
        pids = (orphan.process.pid for orphan in batch.orphans[:MAX_PROCESSES])
        incident = dispose(
            replace(incident, actions=_actions_so_far(batch, incident)),
            batch.decision,
            job_reporter,
            ender,
            roots=None,
            grace=batch.settings.kill_grace,
            file_holders=filter(observer.may_describe, pids),
        )
    return job_reporter.sealed(incident)
