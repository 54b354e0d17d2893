"""Proves which processes are orphans. Pure: it reads nothing, and doubt proves nothing."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from hangwatch.libraries.pytest import TEST_VARIABLE
from hangwatch.orphans.kinds import is_retitled, is_run, rank_marks
from hangwatch.orphans.model import Identity, JobRecord, Node, Resident, Ties

Predicate = Callable[[Resident], bool]

WORKER = "an xdist worker whose controller is gone"
WORKER_FORK = "a fork of an xdist worker whose controller is gone"
FORKED_TEST = "a forked test whose pytest is gone"
POOLED = "a multiprocessing child whose parent is gone"
INFRASTRUCTURE = "a fork server or resource tracker whose owner is gone"
RANK = "a rank whose launcher is gone"
TORCHRUN_RANK = "a torchrun rank whose launcher is gone"
TEST_RANK = "a rank started by a test whose pytest is gone"
LEFTOVER = "left by a job that has ended"
_REMOTE_SHELLS = ("sshd", "sshd-session", "dropbear")


class Orphan(NamedTuple):
    """Those of one `family` are taken to come from one job. `root` is the topmost above it."""

    process: Resident
    reason: str
    root: Identity
    family: str


def _torchrun_token(process: Resident) -> str | None:
    """torchrun gives each rank an error file, RUN/attempt_N/RANK/error.json."""
    found = process.variables
    if not {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE", "RANK"} <= found.keys():
        return None
    run = found["TORCHELASTIC_ERROR_FILE"].rsplit("/", 3)[0]
    return run or f"{found['TORCHELASTIC_RUN_ID']}:{found.get('MASTER_PORT')}"


def _xdist_token(process: Resident) -> str | None:
    return process.variables.get("PYTEST_XDIST_TESTRUNUID")


def _is_copy(process: Resident, of: Resident | None) -> bool:
    """A fork has the randomised stack address of the process that it was copied from."""
    return bool(of and process.forked and process.stack_start == of.stack_start)


def _was_handed_on(node: Node, process: Resident) -> bool:
    """Whether its parent is, or may be, only a reaper."""
    if (parent := node.parent(process)) is None:
        return process.ppid == 1
    is_elsewhere = process.session not in (process.pid, parent.session)
    return parent.inner_pid == 1 or is_elsewhere or process.forked


def _is_unclaimed(node: Node, process: Resident) -> bool:
    # Without a command line, the parent has not been read yet and may be anything.
    has_known_parent = bool(parent.argv) if (parent := node.parent(process)) else process.ppid == 1
    return (
        has_known_parent
        and process.inner_pid != 1
        and process.kind != "hangwatch"
        and process.pid not in node.ourselves
        and not node.is_live(node.job(process))
    )


def _may_be_worker(process: Resident) -> bool:
    if process.forked or process.kind in ("worker", "spawned", "infrastructure"):
        return True
    return process.kind is None and is_retitled(process)


def suspects(node: Node, in_scope: Predicate) -> list[Resident]:
    """The processes whose `Ties` the proof needs."""
    return [
        process
        for process in node.residents.values()
        if process.python
        and _may_be_worker(process)
        and not _is_copy(process, node.parent(process))
        and _is_unclaimed(node, process)
        and (node.job(process) or in_scope(process))
    ]


def _by_traces(node: Node, process: Resident, ties: Ties) -> str | None:
    is_handed_on, parent = _was_handed_on(node, process), node.parent(process)
    if ties.to_parent or ties.by_socket or (ties.parent_unreadable and not is_handed_on):
        return None
    if process.kind == "worker":
        signs = ties.reads_pipe + is_handed_on + ("PYTEST_XDIST_WORKER" in process.variables)
        if signs < 2 or (parent and parent.name in _REMOTE_SHELLS):
            return None
        return WORKER_FORK if process.forked else WORKER
    if ties.entry == "pytest-forked":
        return FORKED_TEST if process.session != process.pid else None
    if ties.entry == "multiprocessing":
        # A service may daemonise inside a multiprocessing child.
        has_left = process.cwd == "/" and process.session not in node.residents
        is_daemon = process.session == process.pid or has_left
        return POOLED if node.job(process) or not is_daemon else None
    if (process.kind or ties.entry == "spawn") and ties.reads_pipe:
        return INFRASTRUCTURE if process.kind == "infrastructure" else POOLED
    return None


def _may_be_rank(node: Node, process: Resident) -> bool:
    """What a rank starts has its variables too, and an upload or a server may be meant to stay."""
    if rank_marks(process.variables) is None or process.kind not in (None, "pytest"):
        return False
    below = node.subtree([process]).values()
    if _torchrun_token(process):
        # torchrun gives each rank a session, though its old versions do not.
        return process.session == process.pid or any(p.torch for p in below)
    is_mpi = "OMPI_COMM_WORLD_RANK" in process.variables or "PMI_RANK" in process.variables
    return is_mpi or any(p.python for p in below)


def _by_variables(node: Node, process: Resident) -> str | None:
    if not _may_be_rank(node, process):
        return None
    above = list(node.ancestors(process))
    if any(ancestor.kind == "launcher" for ancestor in above):
        return None
    if token := _torchrun_token(process):
        # Any script that has loaded torch may be a launcher, through elastic_launch().
        is_owned = any(a.torch for a in above[:1]) or token in map(_torchrun_token, above)
        return None if is_owned else TORCHRUN_RANK
    is_from_test = process.python and process.kind is None and TEST_VARIABLE in process.variables
    is_in_test = any(a.kind in ("pytest", "worker") or TEST_VARIABLE in a.variables for a in above)
    # A parent that can be read, and lacks the test's variable, did not pass it on.
    is_adopted = _was_handed_on(node, process) or any(a.cwd and not a.torch for a in above[:1])
    return TEST_RANK if is_from_test and not is_in_test and is_adopted else None


def _by_ancestry(node: Node, process: Resident, job: JobRecord) -> str | None:
    key = node.job_key(process)
    above = (a for a in node.ancestors(process) if node.job_key(a) == key)
    # Below a live launcher or server, workers have an owner, and share its fate.
    if any(ancestor.python or ancestor.kind == "launcher" for ancestor in above):
        return None
    if process.kind == "worker" and job.kind == "pytest":
        return WORKER_FORK if process.forked else WORKER
    # Some clusters give the whole job a RANK, which a server started by it has too.
    has_own_marks = rank_marks(process.variables) != rank_marks(job.root.variables)
    is_rank = has_own_marks and _may_be_rank(node, process)
    return RANK if is_rank or (process.kind is None and process.communicates) else None


class _Kin:
    """Live processes that may still own a candidate, and so acquit it."""

    def __init__(self, node: Node, ties: Mapping[int, Ties], doomed: Iterable[int]) -> None:
        self._node, self._ties, self._doomed = node, ties, set(doomed)
        self._free = [p for p in node.residents.values() if p.pid not in self._doomed]

    def _is_fed(self, process: Resident) -> bool:
        ties = self._ties.get(process.pid, Ties())
        for feeder in filter(None, map(self._node.find, ties.feeders)):
            if feeder.pid in self._doomed:
                continue
            if process.kind == "worker":
                if feeder.start <= process.start:  # Younger ones are its own children.
                    return True
            # A plain fork also reads what its whole job inherited, such as standard input.
            elif ties.entry in (None, "spawn") or _is_copy(process, feeder):
                return True
        return False

    def _runs_its_job(self, other: Resident, process: Resident) -> bool:
        if other.kind in ("pytest", "worker") and _is_copy(process, other):
            return not other.forked
        if (token := _torchrun_token(process)) and token == _torchrun_token(other):
            parent = self._node.parent(other)
            return bool(parent and (parent.kind == "launcher" or parent.torch))
        if (token := _xdist_token(process)) and token == _xdist_token(other):
            is_above = any(other is ancestor for ancestor in self._node.ancestors(process))
            is_inherited = is_above and process.kind == "worker"
            # A worker sets the token itself. With its parent's, it only has a worker's title.
            parent = self._node.parent(other)
            is_own = not (other.forked or (parent and _xdist_token(parent) == token))
            return is_inherited or (other.kind == "worker" and is_own)
        return False

    def _may_have_started(self, other: Resident, process: Resident) -> bool:
        """Without xdist, nothing tells which pytest a test's variable came from."""
        is_pytest = other.kind in ("pytest", "worker")
        return is_pytest and other.uid == process.uid and other.start <= process.start

    def acquit(self, process: Resident, reason: str) -> bool:
        if reason in (POOLED, INFRASTRUCTURE) and self._is_fed(process):
            return True
        if self._node.job(process):
            return False  # We saw its job end.
        is_anonymous = reason == TEST_RANK and not _xdist_token(process)
        return self._is_fed(process) or any(
            self._runs_its_job(other, process)
            or (is_anonymous and self._may_have_started(other, process))
            for other in self._free
        )


def _is_covered(node: Node, process: Resident) -> bool:
    """A live `run` or `attach` deals with its own job's orphans."""
    job = node.job(process)
    watchers = [*filter(is_run, node.ancestors(process))]
    watchers += filter(None, [node.find(job.watcher)] if job and job.watcher else [])
    return any(w.pid not in node.ourselves and w.uid in (0, process.uid) for w in watchers)


def _family(node: Node, process: Resident) -> str:
    token = node.job_key(process) or _xdist_token(process) or _torchrun_token(process)
    # A digest, since it is stored and a job's paths may hold its secrets.
    digest = hashlib.sha256((token or f"{process.session}/{process.cwd}").encode()).hexdigest()
    return f"{process.uid}/{digest[:16]}"


def _with_descendants(node: Node, reasons: Mapping[int, str], is_kept: Predicate) -> list[Orphan]:
    found = []
    for top in (node.residents[pid] for pid in reasons):
        if any(ancestor.pid in reasons for ancestor in node.ancestors(top)):
            continue
        pending, family = [top], _family(node, top)
        while pending:
            if not is_kept(process := pending.pop()):
                reason = reasons.get(process.pid, f"a descendant of the orphan with pid {top.pid}")
                found.append(Orphan(process, reason, top.identity, family))
                pending += node.children(process)
    return found


def prove(
    node: Node,
    ties: Mapping[int, Ties],
    *,
    in_scope: Predicate,
    is_kept: Predicate,
    condemned: Mapping[Identity, str] | None = None,
) -> list[Orphan]:
    """`condemned` gives reasons that the caller knows, for processes that show none."""
    reasons: dict[int, str] = {}
    marked = {*ties, *node.roster.members, *(identity.pid for identity in condemned or ())}
    for process in node.residents.values():
        if not ((process.variables or process.pid in marked) and _is_unclaimed(node, process)):
            continue
        known = condemned.get(process.identity) if condemned else None
        if (job := node.job(process)) is None and not (known or in_scope(process)):
            continue
        reason = (
            (_by_traces(node, process, ties[process.pid]) if process.pid in ties else None)
            or (_by_ancestry(node, process, job) if job else _by_variables(node, process))
            or known
        )
        if reason and not _is_covered(node, process):
            reasons[process.pid] = reason

    # Whoever is acquitted may in turn be what another candidate serves.
    while orphans := _with_descendants(node, reasons, is_kept):
        kin = _Kin(node, ties, (orphan.process.pid for orphan in orphans))
        roots = (orphan for orphan in orphans if orphan.root == orphan.process.identity)
        acquitted = [root.process for root in roots if kin.acquit(root.process, root.reason)]
        if not acquitted:
            break
        freed = node.subtree(acquitted)
        reasons = {pid: reason for pid, reason in reasons.items() if pid not in freed}
    return sorted(orphans, key=lambda orphan: (orphan.process.start, orphan.process.pid))


def leftovers(node: Node, orphans: Iterable[Orphan], is_kept: Predicate) -> list[Resident]:
    """What else remains of dead jobs. It may be meant to stay, as a launcher surely is."""
    members = (node.find(Identity(pid, m.start)) for pid, m in node.roster.members.items())
    left = [process for process in members if process and _is_unclaimed(node, process)]
    meant = node.subtree(p for p in left if p.kind in ("launcher", "pytest") or is_kept(p))
    excluded = meant.keys() | {orphan.process.pid for orphan in orphans}
    return [process for process in left if process.pid not in excluded]
