"""Orphans wait out their grace period here, and pass the fuse on their way to the reaper."""

import functools
import syslog
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

import msgspec

from hangwatch.act.exemptions import is_spared, spared_since
from hangwatch.bus.control import OrphanStatus
from hangwatch.explain.orphans import orphan_text
from hangwatch.judge.decision import Decision, Reason, spare
from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.linux.timed_reader import TimedReader
from hangwatch.masking.secrets import join_arguments
from hangwatch.observe.variables import secrets_of
from hangwatch.orphans import proof
from hangwatch.orphans.finder import Finder, Search
from hangwatch.orphans.model import Identity, Machine, Orphan, Resident
from hangwatch.orphans.reasons import OrphanCode, OrphanReason
from hangwatch.text import shorten
from hangwatch.watch.reaper import END, Batch, reap
from hangwatch_agent.archive import Entry
from hangwatch_agent.config import Config, Policy
from hangwatch_agent.fuse import Fuse
from hangwatch_agent.reporter import AgentReporter

RETRY_SECONDS = 30.0
_MAX_LISTED = 10

Fate = Literal["report", "fuse", "dry-run", "end"]

_DECISIONS: dict[Fate, Decision] = {
    "report": spare(Reason.ORPHAN_POLICY, "report"),
    "dry-run": spare(Reason.DRY_RUN),
    "end": END,
}
_OUTLIVED_JOB = OrphanReason(OrphanCode.OUTLIVED_JOB)
# Release 0.1.0 stored only these words, and no codes.
_RELEASED_REASONS = {
    "an xdist worker whose controller is gone": OrphanCode.WORKER,
    "a fork of an xdist worker whose controller is gone": OrphanCode.WORKER_FORK,
    "a forked test whose pytest is gone": OrphanCode.FORKED_TEST,
    "a multiprocessing child whose parent is gone": OrphanCode.POOLED,
    "a fork server or resource tracker whose owner is gone": OrphanCode.INFRASTRUCTURE,
    "a rank whose launcher is gone": OrphanCode.RANK,
    "a torchrun rank whose launcher is gone": OrphanCode.TORCHRUN_RANK,
    "a rank started by a test whose pytest is gone": OrphanCode.TEST_RANK,
    "left by a job that has ended": OrphanCode.OUTLIVED_JOB,
}


class Sighting(msgspec.Struct, kw_only=True):
    """An orphan since the monotonic time `since`. `fate` is what has been done about it.

    The state file has `reason` in words, which its format requires, and as a code.
    """

    process: Identity
    root: Identity
    reason: str
    family: str
    since: float
    fate: Fate | None = None
    coded_reason: OrphanReason | None = None

    @property
    def why(self) -> OrphanReason:
        if self.coded_reason:
            return self.coded_reason
        code = _RELEASED_REASONS.get(self.reason)
        return OrphanReason(code) if code else OrphanReason(OrphanCode.STORED, self.reason)


def _policy(machine: Machine, config: Config, process: Resident) -> Policy:
    job = machine.job(process)
    return config.policy_for(job.root if job else process)


def _shown_command(process: Resident) -> str:
    """Only the process itself can say what its secrets are, so it is asked first."""
    secrets = secrets_of(process.pid)
    is_there = bool(procfs.argv(process.pid)) and procfs.is_running(*process.identity)
    return shorten(secrets.mask(join_arguments(process.argv)), 200) if is_there else process.name


def _wanted_fate(policy: Policy) -> Fate:
    if policy.settings.on_orphan == "report":
        return "report"
    return "dry-run" if policy.dry_run else "end"


class Orphans:
    def __init__(
        self,
        sightings: Iterable[Sighting],
        reader: TimedReader,
        table: ProcessTable,
        reporter: AgentReporter,
        fuse: Fuse,
    ) -> None:
        # After a restart, only the incident files say what has really been done.
        self.sightings = {s.process: msgspec.structs.replace(s, fate=None) for s in sightings}
        self._reader, self._finder = reader, Finder(reader)
        self._table, self._reporter, self._fuse = table, reporter, fuse
        self._current: list[tuple[Resident, Sighting]] = []
        self._leftovers: dict[Identity, float | None] = {}
        self._reapers: list[threading.Thread] = []

    @property
    def is_waiting(self) -> bool:
        """Whether the passing of time alone can call for action."""
        has_open_fate = any(s.fate in (None, "fuse") for s in self.sightings.values())
        return has_open_fate or any(self._leftovers.values())

    def _is_due(self, machine: Machine, config: Config, sighting: Sighting) -> bool:
        if (process := machine.find(sighting.process)) is None:
            return False
        policy = _policy(machine, config, process)
        is_late = time.monotonic() - sighting.since >= policy.settings.orphan_grace
        return is_late and sighting.fate not in ("end", _wanted_fate(policy))

    def _condemned(self, machine: Machine, config: Config) -> dict[Identity, OrphanReason]:
        """An orphan's descendants stay orphans when it exits by itself."""
        reasons = {
            identity: sighting.why
            for identity, sighting in self.sightings.items()
            if not machine.find(sighting.root) and sighting.why != _OUTLIVED_JOB
        }
        for process in filter(
            None, map(machine.find, self._leftovers.keys() | self.sightings.keys())
        ):
            if machine.job(process) and _policy(machine, config, process).on_leftover == "kill":
                reasons.setdefault(process.identity, _OUTLIVED_JOB)
        return reasons

    def review(self, machine: Machine, config: Config) -> Search:
        now, before = time.monotonic(), self.sightings
        due = {identity for identity, s in before.items() if self._is_due(machine, config, s)}
        # Nobody is ended on old evidence.
        self._finder.forget({identity for identity in due if before[identity].fate != "fuse"})
        is_kept = functools.partial(is_spared, machine, config.exemptions)
        condemned = self._condemned(machine, config)
        search = self._finder.find(machine, config.in_scope, is_kept, condemned)

        unknown = {process.identity for process in machine.subtree(search.undecided)}
        self.sightings = {identity: s for identity, s in before.items() if identity in unknown}
        trees = defaultdict(list)
        for orphan in search.orphans:
            identity = orphan.process.identity
            self.sightings[identity] = sighting = before.get(identity) or Sighting(
                process=identity,
                root=orphan.root,
                reason=orphan_text(orphan.reason),
                coded_reason=orphan.reason,
                family=orphan.family,
                since=now,
            )
            if machine.find(sighting.root):
                sighting.root = orphan.root
            trees[orphan.root].append(orphan)
        self._current = [(o.process, self.sightings[o.process.identity]) for o in search.orphans]
        families = {before[identity].family for identity in due}
        ready = [
            tree
            for root, tree in trees.items()
            if root in before and before[root].family in families
        ]
        if ready:
            self._dispatch(
                machine, config, ready, proof.leftovers(machine, search.orphans, is_kept)
            )
        return search

    def _incident_of(self, process: Resident, entries: list[Entry]) -> Entry | None:
        listing = (e for e in reversed(entries) if e.kind == "orphans" and process.pid in e.pids)
        return next((entry for entry in listing if entry.may_be_about(process.start)), None)

    def _dispatch(
        self, machine: Machine, config: Config, trees: list[list[Orphan]], leftovers: list[Resident]
    ) -> None:
        entries = self._reporter.archive.entries()
        batches: dict[tuple[str, Policy, Decision, Entry | None], list[Orphan]] = defaultdict(list)
        for tree in trees:
            root = machine.residents[tree[0].root.pid]
            sighting, policy = self.sightings[root.identity], _policy(machine, config, root)
            fate, previous = _wanted_fate(policy), sighting.fate
            if previous not in ("end", fate):
                decision = _DECISIONS[fate]
                if fate != "report" and (refusal := self._fuse.admit(len(tree))):
                    fate, decision = "fuse", refusal
                earlier = self._incident_of(root, entries)
                is_news = (
                    fate == "end" or earlier is None or (fate, previous) == ("dry-run", "fuse")
                )
                if is_news and fate != previous:
                    batches[sighting.family, policy, decision, earlier] += tree
            for orphan in tree:
                self.sightings[orphan.process.identity].fate = "end" if previous == "end" else fate
        self._reapers = [thread for thread in self._reapers if thread.is_alive()]
        for (_, policy, decision, earlier), orphans in batches.items():
            orphans.sort(key=lambda orphan: (orphan.process.start, orphan.process.pid))
            key, job = machine.job_key(orphans[0].process), machine.job(orphans[0].process)
            batch = Batch(
                orphans,
                policy.settings,
                decision,
                origin=job.origin if job else None,
                leftovers=[process for process in leftovers if machine.job_key(process) == key],
                spared=spared_since(machine, config.exemptions, orphans[0].process.start),
            )
            thread = threading.Thread(
                target=self._reap, args=(batch, earlier), name="reaper", daemon=True
            )
            try:
                thread.start()
                self._reapers.append(thread)
            except RuntimeError as error:
                self._retry(batch, error)

    def _reap(self, batch: Batch, earlier: Entry | None) -> None:
        try:
            incident = self._reporter.load(earlier) if earlier else None
            reap(batch._replace(earlier=incident), self._table, self._reporter)
        except Exception as error:
            self._retry(batch, error)

    def _retry(self, batch: Batch, error: Exception) -> None:
        self._reporter.error(f"reaping pid {batch.orphans[0].process.pid} failed: {error!r}")
        for orphan in batch.orphans:
            if sighting := self.sightings.get(orphan.process.identity):
                sighting.fate, sighting.since = None, time.monotonic() + RETRY_SECONDS

    def note_leftovers(self, machine: Machine, config: Config, search: Search) -> None:
        """Call once new jobs are known: they are nobody's leftovers. Each is logged once."""
        now, before = time.monotonic(), self._leftovers
        is_kept = functools.partial(is_spared, machine, config.exemptions)
        left = proof.leftovers(machine, search.orphans, is_kept)
        self._leftovers, listed = {}, 0
        for process in left:
            since = before.get(process.identity, now)
            if since and now - since > _policy(machine, config, process).settings.orphan_grace:
                since, listed = None, listed + 1
                if listed <= _MAX_LISTED and (job := machine.job(process)):
                    read = functools.partial(_shown_command, process)
                    command = self._reader.call(("command", process.identity), read)
                    what = f"pid {process.pid} ({command or process.name})"
                    self._reporter.log(
                        f"job {job.root.pid} has left {what} running", syslog.LOG_NOTICE
                    )
            self._leftovers[process.identity] = since

    def statuses(self) -> list[OrphanStatus]:
        """Safe to call from another thread."""
        return [
            OrphanStatus(
                pid=process.pid,
                uid=process.uid,
                command=_shown_command(process),
                reason=sighting.reason,
                orphaned_seconds=round(max(time.monotonic() - sighting.since, 0), 1),
            )
            for process, sighting in self._current
        ]

    def close(self, deadline: float) -> None:
        for thread in self._reapers:
            thread.join(max(deadline - time.monotonic(), 0))
