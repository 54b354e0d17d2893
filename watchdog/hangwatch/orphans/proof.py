"""Which processes are orphans, and why. It reads nothing, and in doubt a process is no orphan.

An orphan is a worker or rank whose owner has gone, or a descendant of one. There are three proofs:
its pipes lead to no owner; its job was seen to end; or its variables name a launcher that is gone.
"""

from collections.abc import Iterable, Mapping

from hangwatch.incident.model import Role
from hangwatch.libraries.launchers import torchrun_token
from hangwatch.libraries.pytest import REMOTE_SHELLS, RUN_VARIABLE, TEST_VARIABLE, WORKER_VARIABLE
from hangwatch.libraries.rules import CodeRole
from hangwatch.orphans.kinds import is_copy, is_retitled, is_run, may_be_native_rank, rank_marks
from hangwatch.orphans.model import Identity, JobRecord, Machine, Orphan, Predicate, Resident, Ties
from hangwatch.orphans.reasons import OrphanCode, OrphanReason

_BY_ROLE: dict[Role, OrphanCode] = {
    "worker": OrphanCode.WORKER,
    "forked-test": OrphanCode.FORKED_TEST,
    "rank": OrphanCode.RANK,
}


def _torchrun_token(process: Resident) -> str | None:
    return torchrun_token(process.variables)


def _xdist_token(process: Resident) -> str | None:
    return process.variables.get(RUN_VARIABLE)


def _was_handed_on(machine: Machine, process: Resident) -> bool:
    """Whether its parent may only have adopted it, as init and subreapers do."""
    if (parent := machine.parent(process)) is None:
        return process.ppid == 1
    is_elsewhere = process.session not in (process.pid, parent.session)
    return parent.inner_pid == 1 or is_elsewhere or process.forked


def _is_unclaimed(machine: Machine, process: Resident) -> bool:
    """Whether it may be an orphan at all: it is no init, none of ours, and in no live job."""
    if process.pid in machine.watched:
        return True
    # Without a command line, the parent has not been read yet and may be anything.
    has_known_parent = (
        bool(parent.argv) if (parent := machine.parent(process)) else process.ppid == 1
    )
    return (
        has_known_parent
        and process.inner_pid != 1
        and process.kind != "hangwatch"
        and process.pid not in machine.ourselves
        and not machine.is_live(machine.job(process))
    )


def _may_be_worker(process: Resident) -> bool:
    if process.forked or process.kind in ("worker", "spawned", "infrastructure"):
        return True
    return process.kind is None and is_retitled(process)


def suspects(machine: Machine, in_scope: Predicate) -> list[Resident]:
    """The processes whose `Ties` the proof needs."""
    return [
        process
        for process in machine.residents.values()
        if process.python
        and _may_be_worker(process)
        and not is_copy(process, machine.parent(process))
        and _is_unclaimed(machine, process)
        and (machine.job(process) or in_scope(process))
    ]


def _as_worker(process: Resident) -> OrphanCode:
    return OrphanCode.WORKER_FORK if process.forked else OrphanCode.WORKER


def _by_ties(machine: Machine, process: Resident, ties: Ties) -> OrphanCode | None:
    is_handed_on, parent = _was_handed_on(machine, process), machine.parent(process)
    if ties.to_parent or ties.by_socket or (ties.parent_unreadable and not is_handed_on):
        return None
    if process.kind == "worker":
        signs = ties.reads_pipe + is_handed_on + (WORKER_VARIABLE in process.variables)
        if signs < 2 or (parent and parent.name in REMOTE_SHELLS):
            return None
        return _as_worker(process)
    if ties.entry is CodeRole.FORKS_TESTS:
        return OrphanCode.FORKED_TEST if process.session != process.pid else None
    if ties.entry is CodeRole.MULTIPROCESSING_CHILD:
        # A service may daemonise inside a multiprocessing child.
        has_left = process.cwd == "/" and process.session not in machine.residents
        is_daemon = process.session == process.pid or has_left
        return OrphanCode.POOLED if machine.job(process) or not is_daemon else None
    if (process.kind or ties.entry is CodeRole.SPAWNED_CHILD) and ties.reads_pipe:
        return OrphanCode.INFRASTRUCTURE if process.kind == "infrastructure" else OrphanCode.POOLED
    return None


def _may_be_rank(machine: Machine, process: Resident) -> bool:
    """What a rank starts has its variables too, and an upload or a server may be meant to stay."""
    if rank_marks(process.variables) is None or process.kind not in (None, "pytest"):
        return False
    below = machine.subtree([process])
    if _torchrun_token(process):
        # torchrun gives each rank a session, though its old versions do not.
        return process.session == process.pid or any(p.torch for p in below)
    return may_be_native_rank(process.variables) or any(p.python for p in below)


def _by_variables(machine: Machine, process: Resident) -> OrphanCode | None:
    if not _may_be_rank(machine, process):
        return None
    above = list(machine.ancestors(process))
    if any(ancestor.kind == "launcher" for ancestor in above):
        return None
    if token := _torchrun_token(process):
        # Any script that has loaded torch may be a launcher, through elastic_launch().
        is_owned = any(a.torch for a in above[:1]) or token in map(_torchrun_token, above)
        return None if is_owned else OrphanCode.TORCHRUN_RANK
    is_from_test = process.python and process.kind is None and TEST_VARIABLE in process.variables
    is_in_test = any(a.kind in ("pytest", "worker") or TEST_VARIABLE in a.variables for a in above)
    # A parent that can be read, and lacks the test's variable, did not pass it on.
    is_adopted = _was_handed_on(machine, process) or any(a.cwd and not a.torch for a in above[:1])
    return OrphanCode.TEST_RANK if is_from_test and not is_in_test and is_adopted else None


def _has_owner_in_its_job(machine: Machine, process: Resident) -> bool:
    """Below a live launcher or server, workers have an owner, and share its fate."""
    key, watched = machine.job_key(process), machine.watched.get(process.pid)
    above = (a for a in machine.ancestors(process) if machine.job_key(a) == key)
    has_launcher = watched is not None and watched.has_launcher
    return has_launcher or any(a.python or a.kind == "launcher" for a in above)


def _by_ended_job(machine: Machine, process: Resident, job: JobRecord | None) -> OrphanCode | None:
    """Why a process of a job that has ended is an orphan, if it is.

    With no `job`, a watcher has seen its role. Otherwise that is inferred from its variables.
    """
    if _has_owner_in_its_job(machine, process):
        return None
    if job is None:
        watched = machine.watched[process.pid]
        return _BY_ROLE.get(watched.role, OrphanCode.POOLED if watched.is_pooled else None)
    if process.kind == "worker" and job.kind == "pytest":
        return _as_worker(process)
    # Some clusters give the whole job a RANK, which a server started by it has too.
    has_own_marks = rank_marks(process.variables) != rank_marks(job.root.variables)
    is_rank = has_own_marks and _may_be_rank(machine, process)
    return OrphanCode.RANK if is_rank or (process.kind is None and process.communicates) else None


def _own_reason(machine: Machine, process: Resident, ties: Ties | None) -> OrphanReason | None:
    job, watched = machine.job(process), machine.watched.get(process.pid)
    code = (_by_ties(machine, process, ties) if ties else None) or (
        _by_ended_job(machine, process, job) if job or watched else _by_variables(machine, process)
    )
    if code is None and watched and watched.dead_rank:
        return OrphanReason(OrphanCode.STARTED_BY, watched.dead_rank)
    return OrphanReason(code) if code else None


def _inherited_reason(machine: Machine, process: Resident, top: Resident) -> OrphanReason:
    """The reason for a process below an orphan. Only a watcher can say who started it."""
    if process.pid in machine.watched:
        return OrphanReason(OrphanCode.STARTED_BY, process.ppid)
    return OrphanReason(OrphanCode.DESCENDANT, top.pid)


class _Survivors:
    """The processes that are not orphans. One of them may still own a candidate."""

    def __init__(self, machine: Machine, ties: Mapping[int, Ties], doomed: Iterable[int]) -> None:
        self._machine, self._ties, self._doomed = machine, ties, set(doomed)
        self._free = [p for p in machine.residents.values() if p.pid not in self._doomed]

    def _is_fed(self, process: Resident) -> bool:
        """Whether one of them can write to a pipe that it reads."""
        ties = self._ties.get(process.pid, Ties())
        for feeder in filter(None, map(self._machine.find, ties.feeders)):
            if feeder.pid in self._doomed:
                continue
            if process.kind == "worker":
                if feeder.start <= process.start:  # Younger ones are its own children.
                    return True
            # A plain fork also reads what its whole job inherited, such as standard input.
            elif ties.entry in (None, CodeRole.SPAWNED_CHILD) or is_copy(process, feeder):
                return True
        return False

    def _runs_its_job(self, other: Resident, process: Resident) -> bool:
        if other.kind in ("pytest", "worker") and is_copy(process, other):
            return not other.forked
        if (token := _torchrun_token(process)) and token == _torchrun_token(other):
            parent = self._machine.parent(other)
            return bool(parent and (parent.kind == "launcher" or parent.torch))
        if (token := _xdist_token(process)) and token == _xdist_token(other):
            is_above = any(other is ancestor for ancestor in self._machine.ancestors(process))
            is_inherited = is_above and process.kind == "worker"
            # A worker sets the token itself. With its parent's, it only has a worker's title.
            parent = self._machine.parent(other)
            is_own = not (other.forked or (parent and _xdist_token(parent) == token))
            return is_inherited or (other.kind == "worker" and is_own)
        return False

    def _may_have_started(self, other: Resident, process: Resident) -> bool:
        """Without xdist, nothing tells which pytest a test's variable came from."""
        is_pytest = other.kind in ("pytest", "worker")
        return is_pytest and other.uid == process.uid and other.start <= process.start

    def may_own(self, orphan: Orphan) -> bool:
        process, code = orphan.process, orphan.reason.code
        if code in (OrphanCode.POOLED, OrphanCode.INFRASTRUCTURE) and self._is_fed(process):
            return True
        if self._machine.job(process) or process.pid in self._machine.watched:
            return False  # We saw its job end.
        is_anonymous = code is OrphanCode.TEST_RANK and not _xdist_token(process)
        return self._is_fed(process) or any(
            self._runs_its_job(other, process)
            or (is_anonymous and self._may_have_started(other, process))
            for other in self._free
        )


def _is_covered(machine: Machine, process: Resident) -> bool:
    """A live `run` or `attach` deals with its own job's orphans."""
    job = machine.job(process)
    watchers = [*filter(is_run, machine.ancestors(process))]
    watchers += filter(None, [machine.find(job.watcher)] if job and job.watcher else [])
    return any(w.pid not in machine.ourselves and w.uid in (0, process.uid) for w in watchers)


def _family(machine: Machine, process: Resident) -> str:
    token = machine.job_key(process) or _xdist_token(process) or _torchrun_token(process)
    # A digest, since it is stored and a job's paths may hold its secrets.
    import hashlib

    digest = hashlib.sha256((token or f"{process.session}/{process.cwd}").encode()).hexdigest()
    return f"{process.uid}/{digest[:16]}"


def _with_descendants(
    machine: Machine, reasons: Mapping[int, OrphanReason], is_kept: Predicate
) -> list[Orphan]:
    found = []
    for top in (machine.residents[pid] for pid in reasons):
        if any(ancestor.pid in reasons for ancestor in machine.ancestors(top)):
            continue
        pending, family = [top], _family(machine, top)
        while pending:
            if not is_kept(process := pending.pop()):
                reason = reasons.get(process.pid) or _inherited_reason(machine, process, top)
                found.append(Orphan(process, reason, top.identity, family))
                pending += machine.children(process)
    return found


def prove(
    machine: Machine,
    ties: Mapping[int, Ties],
    *,
    in_scope: Predicate,
    is_kept: Predicate,
    condemned: Mapping[Identity, OrphanReason] | None = None,
) -> list[Orphan]:
    """Oldest first. `condemned` has the caller's reasons, for processes that show none."""
    reasons: dict[int, OrphanReason] = {}
    marked = {*ties, *machine.roster.members, *machine.watched}
    marked.update(identity.pid for identity in condemned or ())
    for process in machine.residents.values():
        if not ((process.variables or process.pid in marked) and _is_unclaimed(machine, process)):
            continue
        known = condemned.get(process.identity) if condemned else None
        if not (machine.job(process) or known or in_scope(process)):
            continue
        reason = _own_reason(machine, process, ties.get(process.pid)) or known
        if reason and not _is_covered(machine, process):
            reasons[process.pid] = reason

    # A candidate that turns out to have an owner may in turn own another.
    while orphans := _with_descendants(machine, reasons, is_kept):
        survivors = _Survivors(machine, ties, (orphan.process.pid for orphan in orphans))
        roots = (orphan for orphan in orphans if orphan.root == orphan.process.identity)
        if not (owned := [root.process for root in roots if survivors.may_own(root)]):
            break
        freed = machine.pids_from(owned)
        reasons = {pid: reason for pid, reason in reasons.items() if pid not in freed}
    return sorted(orphans, key=lambda orphan: (orphan.process.start, orphan.process.pid))


def leftovers(machine: Machine, orphans: Iterable[Orphan], is_kept: Predicate) -> list[Resident]:
    """What else remains of dead jobs, except what is surely meant to stay, such as a launcher."""
    members = (machine.find(Identity(pid, m.start)) for pid, m in machine.roster.members.items())
    left = [process for process in members if process and _is_unclaimed(machine, process)]
    meant = machine.pids_from(p for p in left if p.kind in ("launcher", "pytest") or is_kept(p))
    excluded = meant | {orphan.process.pid for orphan in orphans}
    return [process for process in left if process.pid not in excluded]
