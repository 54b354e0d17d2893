"""This job's parts of groups that have ranks elsewhere, followed from one sample to the next."""

import hashlib
import os
import socket
import time
from dataclasses import dataclass, replace

from hangwatch.bus.hub_link import Slot
from hangwatch.cluster.convert import deadline_to_wire, wait_to_wire
from hangwatch.cluster.evidence import gather, unit_of
from hangwatch.cluster.verdict import is_only_late, quiet_limit
from hangwatch.cluster.wire import MAX_NAME, MAX_WORLD_SIZE, Evidence, Opened, Part, Rendezvous
from hangwatch.config.settings import Settings
from hangwatch.explain.summary import deadline_text
from hangwatch.incident.sealing import seal
from hangwatch.judge import deadlines
from hangwatch.judge.job.groups import Group
from hangwatch.judge.job.units import Unit
from hangwatch.judge.job.view import JobView
from hangwatch.judge.judge import SUSPICION_SECONDS, SUSPICION_SHARE, Assessment
from hangwatch.judge.records import ProcessHistory
from hangwatch.judge.verdict import Verdict
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.libraries import mpi
from hangwatch.libraries.launchers import RUN_ID_VARIABLE, SLURM_JOB_VARIABLE, SLURM_STEP_VARIABLE
from hangwatch.linux import procfs
from hangwatch.observe.observer import Observer
from hangwatch.observe.variables import current_variables
from hangwatch.watch import context

_MAX_ALIASES = 64


def _numbered(group: Group) -> list[ProcessHistory]:
    numbers = range(MAX_WORLD_SIZE + 1)
    return [
        rank
        for rank in group.ranks
        if (number := group.claims[rank.pid].rank) is not None and number in numbers
    ]


def is_all_here(group: Group) -> bool:
    """Whether this job has every rank. While it starts, it can seem to have some elsewhere."""
    return sum(not rank.sample.outside for rank in _numbered(group)) == group.world_size


def own_ranks(group: Group) -> Group | None:
    """The numbered ranks that belong to this job, if the group has others elsewhere."""
    numbered = _numbered(group)
    own = [rank for rank in numbered if not rank.sample.outside]
    is_shared = group.may_span_machines or len(own) < len(numbered)
    is_sized = 1 < (group.world_size or 0) <= MAX_WORLD_SIZE
    if not (is_shared and is_sized and any(rank.alive for rank in own)):
        return None
    return Group(group.launcher, own, {rank.pid: group.claims[rank.pid] for rank in own})


def meeting_of(group: Group) -> object:
    """A value that changes when the same processes go on to another rendezvous."""
    return group.name, group.world_size


def _namespace(pid: int, kind: str) -> str:
    boot = procfs.decode(procfs.read("/proc/sys/kernel/random/boot_id")).strip()
    return f"{boot} {procfs.namespace(pid, kind)}"


def rendezvous_of(view: JobView, group: Group) -> Rendezvous | None:
    """What the hub matches the group's parts by. None if nothing tells it from other groups."""
    rank = group.live[0]
    claim = group.claims[rank.pid]
    slurm = current_variables(rank.pid, (SLURM_JOB_VARIABLE, SLURM_STEP_VARIABLE))
    job, step = slurm.get(SLURM_JOB_VARIABLE, ""), slurm.get(SLURM_STEP_VARIABLE, "")
    if claim.port:
        return Rendezvous(
            address=(claim.machine or _namespace(rank.pid, "net")).lower()[:MAX_NAME],
            port=claim.port.strip()[:MAX_NAME],
            run=rank.sample.variables.get(RUN_ID_VARIABLE, "")[:MAX_NAME],
            slurm=job[:MAX_NAME],
        )
    commands = (process.argv for process in view.history.ancestors(rank))
    if name := mpi.job_name(current_variables(rank.pid, mpi.JOB_VARIABLES), commands):
        return Rendezvous(run=hashlib.sha256(os.fsencode(name)).hexdigest(), slurm=job[:MAX_NAME])
    return Rendezvous(slurm=f"{job}.{step}"[:MAX_NAME]) if job else None


def _aliases(rank: ProcessHistory) -> tuple[str, ...]:
    """What other nodes may call this one. No name is looked up, since that can hang."""
    import psutil

    if _namespace(rank.pid, "net") != _namespace(os.getpid(), "net"):
        return ()
    addresses = (
        entry.address
        for interface, entries in psutil.net_if_addrs().items()
        for entry in entries
        if interface != "lo" and entry.family in (socket.AF_INET, socket.AF_INET6)
    )
    return (os.uname().nodename.lower(), *addresses)[:_MAX_ALIASES]


@dataclass
class Sight:
    """One assessment, as it bears on one part. `verdict` is the own judge's, on `unit`."""

    view: JobView
    unit: Unit | None
    verdict: Verdict | None
    progress_at: float
    is_settled: bool


class OwnPart:
    """This job's ranks of one group. It is kept after they exit: others may wait for them."""

    def __init__(self, view: JobView, group: Group, rendezvous: Rendezvous) -> None:
        self.group, self.meeting, self._rendezvous = group, meeting_of(group), rendezvous
        first = min(group.ranks, key=lambda rank: (rank.sample.start, rank.pid))
        # The same for every watcher of these ranks, such as an agent that has restarted.
        seed = _namespace(group.live[0].pid, "pid"), first.sample.inner_pid, first.sample.start
        self.id = hashlib.sha256(repr((seed, rendezvous)).encode()).hexdigest()[:32]
        self.slot: Slot | None = None
        self._started_at = time.monotonic() - procfs.age_seconds(first.sample.start)
        self._ancestors, self._test = list(view.history.ancestors(first)), view.test(first)
        self._aliases: tuple[str, ...] | None = None
        self._filled_at: float | None = None
        self._halted_at: float | None = None
        self._evidence: Evidence | None = None
        self._edition: str | None = None
        self._basis: object = None

    @property
    def is_halted(self) -> bool:
        return self._halted_at is not None

    def _unit_in(self, assessment: Assessment) -> Unit | None:
        if live := self.group.live:
            units = (u for u in assessment.units if any(live[0] in g.ranks for g in u.groups))
        else:
            # What is left, such as torchrun in its exit barrier, may be waiting for other nodes.
            left = (u for u in assessment.units if not u.groups and u.test == self._test)
            units = (u for u in left if any(process in u.live for process in self._ancestors))
        return next(units, None)

    def sight(self, assessment: Assessment, examined: set[int]) -> Sight:
        view, unit, live = assessment.view, self._unit_in(assessment), self.group.live
        key = unit.key if unit else ()
        verdict = next((v for v in assessment.verdicts if v.graph.unit.key == key), None)
        # The judge takes ranks that are all stopped for a suspended job, but the others run on.
        if live and (view.history.suspended or all(rank.sample.state == "T" for rank in live)):
            self._halted_at = self._halted_at or time.monotonic()
        else:
            self._halted_at = None
        asked = {*assessment.request.stacks, *assessment.request.native, *examined}
        asked.update(pid for pid, _ in assessment.request.samples)
        is_settled = asked.isdisjoint(member.pid for member in (unit.live if unit else ()))
        return Sight(view, unit, verdict, assessment.progress.get(key, view.now), is_settled)

    def _quiet(self, sight: Sight) -> float:
        if self._halted_at is not None:
            return time.monotonic() - self._halted_at
        last_exit = max(rank.exited_at for rank in self.group.ranks)
        return max(sight.view.now - (sight.progress_at if self.group.live else last_exit), 0.0)

    def _gather(self, sight: Sight, quiet: float, observer: Observer) -> None:
        graph = sight.verdict.graph if sight.verdict else None
        peers = (graph or UnitGraph(sight.view, unit_of(self.group.ranks))).peers(self.group)
        seen = [(wait_to_wire(p.wait), replace(p, wait=None)) for p in peers]
        fault = sight.view.history.driver_fault
        if (basis := (seen, graph is not None, fault and fault.lost)) != self._basis:
            blank = context.blank_incident("stall", observer.origin.job)
            evidence = gather(sight.view, self.group, peers, quiet, blank)
            # Only this node knows its secrets, so they must go before anything leaves.
            self._evidence = seal(evidence, observer.secrets)
            self._basis, self._edition = basis, os.urandom(8).hex()

    def describe(
        self, sight: Sight, settings: Settings, observer: Observer, incident: Opened | None
    ) -> Part:
        now, quiet, group = time.monotonic(), self._quiet(sight), self.group
        verdict = sight.verdict if sight.verdict and not is_only_late(sight.verdict) else None
        timeout = deadlines.stall_timeout(sight.unit, settings) if sight.unit else SUSPICION_SECONDS
        if group.live and not verdict and quiet < min(SUSPICION_SECONDS, SUSPICION_SHARE * timeout):
            self._evidence = self._edition = self._basis = None
        elif sight.is_settled or not group.live:
            self._gather(sight, quiet, observer)
        limit, deadline = None, None
        if not sight.is_settled and self.slot and self._evidence:
            limit, deadline = self.slot.part.limit, self.slot.part.deadline
        elif verdict and sight.is_settled:
            limit = quiet_limit(verdict)
            if verdict.is_enforced and (overdue := verdict.overdue):
                deadline = deadline_to_wire(overdue.cause, deadline_text(sight.view, overdue))
        if self._aliases is None and (host := group.by_number(0)):
            self._aliases = _aliases(host)
        if self._filled_at is None and self.slot and (ruling := self.slot.ruling):
            self._filled_at = now if ruling.is_filled else None
        return Part(
            id=self.id,
            rendezvous=self._rendezvous,
            world_size=group.world_size or 0,
            ranks={claim.rank or 0: pid for pid, claim in group.claims.items()},
            aliases=self._aliases or (),
            started=max(now - self._started_at, 0.0),
            filled=None if self._filled_at is None else now - self._filled_at,
            quiet=quiet,
            has_exited=not group.live,
            limit=limit,
            deadline=seal(deadline, observer.secrets),
            incident=incident,
            edition=self._edition,
            evidence=self._evidence,
        )
