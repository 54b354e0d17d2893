"""The roster of jobs, and a watcher for each live one that nobody else watches."""

import functools
import syslog
import time
from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from hangwatch.bus.control import JobStatus
from hangwatch.incident.sealing import seal
from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.linux.timed_reader import TimedReader
from hangwatch.masking.secrets import MASK, join_arguments
from hangwatch.observe.origin import Origin, read_origin
from hangwatch.observe.variables import secrets_of
from hangwatch.orphans.finder import Search
from hangwatch.orphans.model import Identity, JobRecord, Machine, Membership, Resident, Roster
from hangwatch.orphans.reasons import OrphanCode
from hangwatch_agent.config import Config, Policy
from hangwatch_agent.discovery import Found, belongs_to_group, covering_watcher, find_jobs
from hangwatch_agent.durations import DurationStore
from hangwatch_agent.fuse import Fuse
from hangwatch_agent.reporter import AgentReporter
from hangwatch_agent.watching import JobWatch

# Each takes a thread, and no user may take them all.
MAX_JOBS_PER_USER = 256
# How long a status waits for watchers that are in the middle of a step.
_ANSWER_SECONDS = 1.0


class _Masked(NamedTuple):
    """The parts of a job's record that can hold a secret, as they may be written down."""

    root: Resident
    origin: Origin


def _read(root: Resident) -> tuple[Origin, _Masked]:
    secrets, origin = secrets_of(root.pid), read_origin(root.pid)
    command = secrets.mask(join_arguments(root.argv))
    masked = replace(
        root,
        argv=root.argv if command == " ".join(root.argv) else (command,),
        cwd=root.cwd and secrets.mask_name(root.cwd),
        variables=seal(root.variables, secrets),
    )
    stdin, outer_test = seal((origin.stdin, origin.outer_test), secrets)
    return origin, _Masked(masked, origin._replace(stdin=stdin, outer_test=outer_test))


def _restored(stored: Resident, live: Resident | None) -> Resident:
    """Rules must see what the state file has masked."""
    if live is None or not live.argv or MASK not in f"{stored.command} {stored.cwd}":
        return stored
    return replace(stored, argv=live.argv, cwd=live.cwd)


class Jobs:
    """`settled` has the pids of live jobs' processes."""

    def __init__(
        self,
        roster: Roster,
        table: ProcessTable,
        reader: TimedReader,
        reporter: AgentReporter,
        fuse: Fuse,
        history: DurationStore,
    ) -> None:
        self.roster, self._history = roster, history
        self.settled: set[int] = set()
        self._table, self._reader, self._reporter, self._fuse = table, reader, reporter, fuse
        self._watches: dict[str, JobWatch] = {}
        self._masked: dict[str, _Masked] = {}
        self._stopping: dict[str, JobWatch] = {}
        self._live: dict[str, tuple[JobRecord, Policy]] = {}

    @property
    def watched_count(self) -> int:
        return len(self._watches)

    def remember(self, machine: Machine, config: Config) -> None:
        """Forget what has gone, and let new processes inherit their parent's job."""
        members, jobs = self.roster.members, self.roster.jobs
        for key in jobs.keys() - self._masked.keys():
            job = jobs[key]  # It has come from the state file.
            self._masked[key] = _Masked(job.root, job.origin)
            jobs[key] = replace(job, root=_restored(job.root, machine.find(job.root.identity)))
        for key, watch in (self._stopping | self._watches).items():
            for pid, start in watch.seen:
                members.setdefault(pid, Membership(start, key))
        wanted = {key for key, job in jobs.items() if config.in_scope(job.root)}
        for pid, (start, key) in list(members.items()):
            if key not in wanted or not machine.find(Identity(pid, start)):
                del members[pid]
        pending = [machine.residents[pid] for pid in members]
        while pending:
            parent = pending.pop()
            for child in machine.children(parent):
                if child.pid not in members and child.pid not in machine.ourselves:
                    members[child.pid] = Membership(child.start, members[parent.pid].job)
                    pending.append(child)
        for key in jobs.keys() - {member.job for member in members.values()}:
            del jobs[key]
            self._masked.pop(key, None)

    def masked_roster(self) -> Roster:
        """For the state file, which may lie among the incidents."""
        jobs = self.roster.jobs.copy()
        for key, masked in self._masked.items():
            jobs[key] = replace(jobs[key], root=masked.root, origin=masked.origin)
        return Roster(jobs, self.roster.members)

    def _enrol(self, machine: Machine, key: str, root: Resident) -> None:
        for process in machine.subtree([root]):
            if (inner := machine.job(process)) and inner.root.identity == process.identity:
                self.roster.jobs[machine.job_key(process) or ""] = replace(inner, owners=())
            self.roster.members[process.pid] = Membership(process.start, key)

    def _add(self, machine: Machine, found: Found) -> None:
        jobs, root = self.roster.jobs, found.root
        for key, job in jobs.items():
            if belongs_to_group(machine, found, job):
                owners = (*filter(machine.find, job.owners), root.identity)
                jobs[key] = replace(job, owners=owners)
                self._enrol(machine, key, root)
                return
        if read := self._reader.call(("origin", root.identity), functools.partial(_read, root)):
            self._enrol(machine, key := f"{root.pid}-{root.start}", root)
            origin, self._masked[key] = read
            jobs[key] = JobRecord(
                kind=found.kind, root=root, owners=(root.identity,), origin=origin
            )
            self._reporter.log(
                f"found job {root.pid} of uid {root.uid}: {origin.job.command}", syslog.LOG_DEBUG
            )

    def discover(self, machine: Machine, config: Config, search: Search) -> None:
        # What is to be ended only for having outlived its job may be a job of its own.
        orphans = [
            o.process for o in search.orphans if o.reason.code is not OrphanCode.OUTLIVED_JOB
        ]
        roots = {o.root for o in search.orphans if o.reason.code is OrphanCode.OUTLIVED_JOB}
        spared = machine.pids_from(filter(None, map(machine.find, roots)))
        excluded = machine.pids_from([*orphans, *search.undecided]) - spared
        for found in list(find_jobs(machine, config.in_scope, excluded, search.tied)):
            self._add(machine, found)

    def watch(self, machine: Machine, config: Config) -> None:
        jobs, live = self.roster.jobs, {}
        watchers = [
            process for process in machine.residents.values() if process.kind == "hangwatch"
        ]
        processes = defaultdict(list)
        for pid, member in self.roster.members.items():
            processes[member.job].append(Identity(pid, member.start))
        for key in [key for key, job in jobs.items() if machine.is_live(job)]:
            cover = covering_watcher(machine, jobs[key], watchers)
            jobs[key] = replace(jobs[key], watcher=cover and cover.identity)
            live[key] = jobs[key], config.policy_for(jobs[key].root)
        self._live = live
        self.settled = {pid for key in live for pid, _ in processes[key]}

        wanted = {key: policy for key, (job, policy) in live.items() if not job.watcher}
        for key in [key for key, watch in self._watches.items() if watch.policy != wanted.get(key)]:
            self._stopping[key] = self._watches.pop(key)
            self._stopping[key].stop()
        self._stopping = {key: w for key, w in self._stopping.items() if w.thread.is_alive()}
        for key, policy in wanted.items():
            if policy.watch and key not in self._watches and key not in self._stopping:
                self._start(key, policy)
            if watch := self._watches.get(key):
                watch.owners = jobs[key].owners
                watch.known = sorted(processes[key], key=lambda identity: identity.start)

    @property
    def is_changing_watchers(self) -> bool:
        return bool(self._stopping)

    def _start(self, key: str, policy: Policy) -> None:
        job = self.roster.jobs[key]
        uids = [self._live[other][0].root.uid for other in self._watches]
        if uids.count(job.root.uid) < MAX_JOBS_PER_USER:
            watch = JobWatch(job, policy, self._table, self._reporter, self._fuse, self._history)
            watch.thread.start()
            self._watches[key] = watch

    def statuses(self) -> list[JobStatus]:
        """Safe to call from another thread."""
        until = time.monotonic() + _ANSWER_SECONDS
        for described in [watch.ask() for watch in list(self._watches.values())]:
            described.wait(max(until - time.monotonic(), 0))
        return [
            JobStatus(
                job=job.origin.job,
                kind=job.kind,
                age_seconds=round(procfs.age_seconds(job.root.start), 1),
                stall_timeout=policy.settings.stall_timeout,
                covered_by=job.watcher.pid if job.watcher else None,
                units=seal(watch.units, watch.secrets) if (watch := self._watches.get(key)) else (),
            )
            for key, (job, policy) in self._live.items()
            if policy.watch
        ]

    def close(self, deadline: float) -> None:
        watches = [*self._watches.values(), *self._stopping.values()]
        for watch in watches:
            watch.stop()
        for watch in watches:
            watch.thread.join(max(deadline - time.monotonic(), 0))
