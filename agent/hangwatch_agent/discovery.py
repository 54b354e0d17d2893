"""Finds jobs among a machine's processes, and who else watches each. It reads nothing."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from hangwatch.libraries.launchers import PORT_VARIABLE
from hangwatch.libraries.pytest import WORKER_VARIABLE
from hangwatch.orphans.kinds import attached_pid, is_copy, is_run, rank_marks, world_sizes
from hangwatch.orphans.model import JobKind, JobRecord, Machine, Predicate, Resident


class Found(NamedTuple):
    kind: JobKind
    root: Resident


def _is_rank(machine: Machine, process: Resident) -> bool:
    if process.communicates:
        return True
    marks, parent = rank_marks(process.variables), machine.parent(process)
    if marks is None or not world_sizes(process.variables):
        return False
    # Some clusters give every process of a job the same RANK.
    return process.torch or parent is None or rank_marks(parent.variables) != marks


def _job_kind(machine: Machine, process: Resident) -> JobKind | None:
    if process.kind == "pytest":
        return "pytest"
    if process.kind == "launcher":
        # srun's ranks are not below it, and it would look stuck all the while they work.
        is_local = any(p.python for p in machine.subtree([process]))
        return "launcher" if is_local else None
    if process.kind == "worker":
        is_real = WORKER_VARIABLE in process.variables and not process.forked
        return "pytest" if is_real else None
    is_plain = process.python and process.kind in (None, "spawned")
    return "ranks" if is_plain and _is_rank(machine, process) else None


def find_jobs(
    machine: Machine, in_scope: Predicate, excluded: Collection[int], tied: Collection[int]
) -> Iterator[Found]:
    """New jobs, outermost first. `tied` are workers that their parent still owns."""

    def is_free(process: Resident) -> bool:
        is_taken = process.pid in excluded or process.pid in machine.ourselves
        return not is_taken and not machine.is_live(machine.job(process)) and in_scope(process)

    found = {}
    for process in machine.residents.values():
        may_be_one = process.python or process.kind
        if may_be_one and is_free(process) and (kind := _job_kind(machine, process)):
            root = process
            while (parent := machine.parent(root)) and is_free(parent):
                if not (is_copy(root, parent) or root.pid in tied):
                    break
                root = parent
            if root.pid not in found or root is process:
                found[root.pid] = Found(kind, root)
    for job in sorted(found.values(), key=lambda job: (job.root.start, job.root.pid)):
        if not any(ancestor.pid in found for ancestor in machine.ancestors(job.root)):
            yield job


def _rendezvous(rank: Resident) -> tuple[object, ...]:
    variables = rank.variables
    meeting = variables.get(PORT_VARIABLE) or ("children of", rank.ppid)
    return rank.uid, rank.pid_namespace, meeting, world_sizes(variables)


def belongs_to_group(machine: Machine, found: Found, job: JobRecord) -> bool:
    """Ranks that were started one by one are one job if they meet at one address."""
    ranks = list(filter(None, map(machine.find, job.owners)))
    marks = rank_marks(found.root.variables)
    is_rank = found.kind == job.kind == "ranks" and _is_rank(machine, found.root)
    return (
        is_rank
        and any(_is_rank(machine, r) and _rendezvous(r) == _rendezvous(found.root) for r in ranks)
        and (marks is None or all(rank_marks(rank.variables) != marks for rank in ranks))
    )


def covering_watcher(
    machine: Machine, job: JobRecord, watchers: Collection[Resident]
) -> Resident | None:
    """The `run` or `attach` that watches this job. Only its own user's, or root's, counts."""
    own = machine.residents.get(machine.own_pid)
    for owner in filter(None, map(machine.find, job.owners)) if watchers else ():
        line = [owner, *machine.ancestors(owner)]
        for watcher in watchers:
            if watcher.uid not in (0, owner.uid) or watcher.pid in machine.ourselves:
                continue
            if is_run(watcher) and any(above is watcher for above in line):
                return watcher
            target = attached_pid(watcher)
            is_here = own is not None and watcher.pid_namespace == own.pid_namespace
            if target and any(
                above.pid == target
                if is_here
                else (above.pid_namespace, above.inner_pid) == (watcher.pid_namespace, target)
                for above in line
            ):
                return watcher
    return None
