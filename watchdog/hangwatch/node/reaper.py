"""One job's orphans: their stacks, the incident, the kill and what is left behind."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from hangwatch.act.ender import Ender
from hangwatch.incident.model import Action, Incident, Job, Process, Role
from hangwatch.judge.describe import MAX_PROCESSES, describe_processes
from hangwatch.judge.judge import Judge
from hangwatch.judge.scene import Scene
from hangwatch.node import proof
from hangwatch.node.holdings import HeldFiles, listening_ports
from hangwatch.node.kinds import rank_number
from hangwatch.node.model import Resident
from hangwatch.node.proof import Orphan
from hangwatch.observe import procfs
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.model import Request
from hangwatch.observe.observer import Observer
from hangwatch.observe.origin import Origin, read_origin
from hangwatch.observe.table import ProcessTable
from hangwatch.settings import Settings
from hangwatch.text import shorten
from hangwatch.watch import context
from hangwatch.watch.reporter import Reporter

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

    `job` is None where the job was never seen alive.
    """

    orphans: Sequence[Orphan]
    settings: Settings
    job: Job | None = None
    leftovers: Sequence[Resident] = ()
    dry_run: bool = False
    withheld: str | None = None
    earlier: Incident | None = None


def _summary(processes: Sequence[Process], count: int) -> str:
    tests = sorted({process.test for process in processes if process.test})
    source = f", left by {', '.join(tests[:3])}{' and others' * (len(tests) > 3)}" if tests else ""
    memory = sum(process.memory_bytes or 0 for process in processes) >> 20
    on_gpus = sum(gpu.memory_bytes or 0 for process in processes for gpu in process.gpus) >> 20
    ports = sorted({port for process in processes for port in process.ports})
    held = [f"{memory} MiB of memory", *[f"{on_gpus} MiB on GPUs"] * bool(on_gpus)]
    if ports:
        held.append(f"port{'s' * (len(ports) > 1)} {shorten(', '.join(map(str, ports)), 60)}")
    return f"{count} process{'es' * (count > 1)} outlived the job{source}; held: {', '.join(held)}"


def _lineage(processes: Sequence[Resident], table: ProcessTable) -> Lineage | None:
    """Of those that are still the processes that were judged, oldest first."""
    stats = [s for p in processes if (s := procfs.stat(p.pid)) and s.start == p.start]
    if not (stats := [stat for stat in stats if not stat.exited]):
        return None
    lineage = Lineage(stats[0], table)
    for stat in stats[1:]:
        lineage.adopt(stat, stat.ppid)
    return lineage


def _observe(observer: Observer, settings: Settings, *, stacks: bool) -> Scene:
    judge = Judge(settings)
    judge.learn(observer.snapshot())
    if stacks:
        pids = tuple(p.pid for p in judge.history.live() if p.sample.python)[:MAX_PROCESSES]
        judge.learn(observer.look(Request(stacks=pids)))
    return Scene(judge.history)


def _leftovers(batch: Batch, origin: Origin, table: ProcessTable) -> tuple[Process, ...]:
    if (lineage := _lineage(batch.leftovers, table)) is None:
        return ()
    with contextlib.closing(Observer(lineage, origin)) as observer:
        scene = _observe(observer, batch.settings, stacks=False)
    wanted = {process.pid for process in batch.leftovers}
    return describe_processes(scene, [p for p in scene.history.live() if p.pid in wanted])[0]


def _as_orphan(process: Process, orphan: Orphan | None) -> Process:
    """`orphan` is None for a fork that is newer than the proof."""
    reason = orphan.reason if orphan else "a descendant of an orphan"
    role, rank = _ROLES.get(reason, process.role), process.rank
    if orphan and role == "controller" and orphan.process.kind != "pytest":
        role = "helper"  # It has only inherited a test's variable.
    if orphan and role == "rank" and rank is None:
        rank = rank_number(orphan.process.variables)
    return msgspec.structs.replace(
        process, role=role, rank=rank, orphan_reason=reason, ports=listening_ports(process.pid)
    )


def _describe(batch: Batch, observer: Observer, ender: Ender) -> Incident | None:
    scene, kept = _observe(observer, batch.settings, stacks=True), ender.kept()
    doomed = [process for process in scene.history.live() if process.pid not in kept]
    if not doomed:
        return None
    proved = {orphan.process.pid: orphan for orphan in batch.orphans}
    roots = {orphan.root.pid for orphan in batch.orphans}
    described, notes = describe_processes(scene, doomed, roots)
    processes = tuple(_as_orphan(p, proved.get(p.pid)) for p in described)
    tests = {process.test for process in processes} - {None}
    return msgspec.structs.replace(
        context.blank_incident("orphans", observer.origin.job),
        summary=_summary(processes, len(doomed)),
        test=tests.pop() if len(tests) == 1 else None,
        processes=processes,
        leftovers=_leftovers(batch, observer.origin, observer.lineage.table),
        notes=tuple(notes),
    )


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


def _end(batch: Batch, incident: Incident, ender: Ender) -> Incident:
    with contextlib.closing(HeldFiles()) as files:
        for orphan in batch.orphans[:MAX_PROCESSES]:
            files.add(orphan.process.pid)
        actions = ender.end(None, batch.settings.kill_grace)
        has_worked = not actions or any(action.outcome == "exited" for action in actions)
        return msgspec.structs.replace(
            incident,
            revision=incident.revision + 1,
            status="ended" if has_worked else "reported",
            decision=context.as_done(incident.decision)
            if has_worked
            else "not ended: no signal had any effect",
            actions=(*incident.actions, *actions),
            left_files=tuple(sorted({*incident.left_files, *files.remaining()})),
        )


def reap(batch: Batch, table: ProcessTable, reporter: Reporter) -> Incident | None:
    """The incident as last written; None if the orphans have gone by themselves."""
    if (lineage := _lineage([orphan.process for orphan in batch.orphans], table)) is None:
        return None
    # An orphan's own test variable is the very one to report.
    origin = read_origin(lineage.root.pid)._replace(outer_test=None)
    origin = origin._replace(job=batch.job or origin.job)
    with contextlib.closing(Observer(lineage, origin)) as observer:
        ender = Ender(lineage, batch.settings.keep, observer.refresh)
        if batch.earlier:
            incident = msgspec.structs.replace(batch.earlier, revision=batch.earlier.revision + 1)
        elif described := _describe(batch, observer, ender):
            incident = described
        else:
            return None
        incident = _decide(batch, incident)
        reporter.announce(incident, reporter.record(incident))
        if incident.status == "ending":
            incident = _end(batch, incident, ender)
            reporter.record(incident)
            reporter.conclude(incident)
    return incident
