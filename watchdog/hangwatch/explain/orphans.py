"""Orphans as the parts of an incident."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from hangwatch.explain import decisions
from hangwatch.incident.model import Incident, Process, Role
from hangwatch.judge.decision import Decision
from hangwatch.orphans.kinds import rank_number
from hangwatch.orphans.model import Orphan
from hangwatch.orphans.reasons import OrphanCode, OrphanReason
from hangwatch.text import shorten

_REASONS = {
    OrphanCode.WORKER: "an xdist worker whose controller is gone",
    OrphanCode.WORKER_FORK: "a fork of an xdist worker whose controller is gone",
    OrphanCode.FORKED_TEST: "a forked test whose pytest is gone",
    OrphanCode.POOLED: "a multiprocessing child whose parent is gone",
    OrphanCode.INFRASTRUCTURE: "a fork server or resource tracker whose owner is gone",
    OrphanCode.RANK: "a rank whose launcher is gone",
    OrphanCode.TORCHRUN_RANK: "a torchrun rank whose launcher is gone",
    OrphanCode.TEST_RANK: "a rank started by a test whose pytest is gone",
    OrphanCode.STARTED_BY: "started by pid {}, a worker or rank of the job",
    OrphanCode.DESCENDANT: "a descendant of the orphan with pid {}",
    OrphanCode.LATE_FORK: "a descendant of an orphan",
    OrphanCode.OUTLIVED_JOB: "left by a job that has ended",
    OrphanCode.STORED: "{}",
}
# Seen without its parent, a worker's fork looks like a worker, and a rank may look like nothing.
_ROLES: dict[OrphanCode, Role] = {
    OrphanCode.WORKER_FORK: "forked-test",
    OrphanCode.FORKED_TEST: "forked-test",
    OrphanCode.RANK: "rank",
    OrphanCode.TORCHRUN_RANK: "rank",
    OrphanCode.TEST_RANK: "rank",
}


def orphan_text(reason: OrphanReason | Decision) -> str:
    """Why a process is ended. One that is no orphan has the decision to end its whole job."""
    if isinstance(reason, Decision):
        return decisions.reason_text(reason)
    return _REASONS[reason.code].format(reason.subject)


def _as_orphan(process: Process, orphan: Orphan) -> Process:
    role, rank = _ROLES.get(orphan.reason.code, process.role), process.rank
    if role == "controller" and orphan.process.kind != "pytest":
        role = "helper"  # It has only inherited a test's variable.
    if role == "rank" and rank is None:
        rank = rank_number(orphan.process.variables)
    return replace(process, role=role, rank=rank, orphan_reason=orphan_text(orphan.reason))


def _summary(processes: Sequence[Process], tests: Sequence[str], count: int) -> str:
    source = f", left by {', '.join(tests[:3])}{' and others' * (len(tests) > 3)}" if tests else ""
    memory = sum(process.memory_bytes or 0 for process in processes) >> 20
    on_gpus = sum(gpu.memory_bytes or 0 for process in processes for gpu in process.gpus) >> 20
    ports = sorted({port for process in processes for port in process.ports})
    held = [f"{memory} MiB of memory", *[f"{on_gpus} MiB on GPUs"] * bool(on_gpus)]
    if ports:
        held.append(f"port{'s' * (len(ports) > 1)} {shorten(', '.join(map(str, ports)), 60)}")
    return f"{count} process{'es' * (count > 1)} outlived the job{source}; held: {', '.join(held)}"


def describe_orphans(
    blank: Incident,
    processes: Sequence[Process],
    count: int,
    orphans: Iterable[Orphan],
    everything: Decision | None,
) -> Incident:
    """`count` includes the processes that were too many to describe.

    Those that are not among `orphans` go because `everything` does, or else are late forks.
    """
    proved = {orphan.process.pid: orphan for orphan in orphans}
    otherwise = orphan_text(everything or OrphanReason(OrphanCode.LATE_FORK))
    tests = sorted({process.test for process in processes if process.test})
    return replace(
        blank,
        summary=_summary(processes, tests, count),
        test=tests[0] if len(tests) == 1 else None,
        processes=tuple(
            _as_orphan(p, proved[p.pid]) if p.pid in proved else replace(p, orphan_reason=otherwise)
            for p in processes
        ),
    )
