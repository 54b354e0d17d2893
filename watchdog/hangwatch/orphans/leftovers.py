"""Which of a finished job's processes are orphaned workers, and which may be meant to stay."""

from hangwatch.judge.job.groups import launcher_of
from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory

_REASONS = {
    "worker": "an xdist worker whose controller is gone",
    "forked-test": "a forked test whose pytest is gone",
}
_POOL_FILES = ("/multiprocessing/process.py", "/loky/backend/process.py")


def _is_multiprocessing_child(process: ProcessHistory) -> bool:
    frames = process.main.frames if process.main else ()
    is_spawned = "--multiprocessing-fork" in process.sample.argv or "popen_loky" in process.command
    is_pooled = any(
        f.file.endswith(_POOL_FILES) and f.function.endswith("_bootstrap") for f in frames
    )
    return (
        is_spawned
        or is_pooled
        or process.is_infrastructure
        or ".forkserver import" in process.command
    )


def _own_reason(view: JobView, process: ProcessHistory) -> str | None:
    history, role = view.history, view.role(process)
    above = [ancestor for ancestor in history.ancestors(process) if ancestor.alive]
    # Below a live launcher or server, workers have an owner, and share its fate.
    if any(ancestor.sample.python or view.is_known_launcher(ancestor) for ancestor in above):
        return None
    if role == "rank" and not _only_inherits_rank(view, process):
        launcher = launcher_of(history, process)
        return None if launcher and launcher.alive else "a rank whose launcher is gone"
    if role in _REASONS:
        return _REASONS[role]
    return (
        "a multiprocessing child whose parent is gone"
        if _is_multiprocessing_child(process)
        else None
    )


def _only_inherits_rank(view: JobView, process: ProcessHistory) -> bool:
    """Some clusters give the whole job a RANK, which a server started by it has too."""
    root = view.history.processes.get(view.history.root)
    own = process.sample.variables.get("RANK")
    return bool(
        own and root and root.sample.variables.get("RANK") == own and not process.joined_group
    )


def orphan_reasons(view: JobView) -> dict[int, str]:
    """For a job whose command has ended: why each orphan is one, by pid."""
    reasons: dict[int, str] = {}
    for process in view.history.live():
        if not process.sample.outside and process.pid not in reasons:
            above = (
                a
                for a in view.history.ancestors(process)
                if a.pid in reasons
                or (
                    not a.alive
                    and view.role(a) == "rank"
                    and a.pid != view.history.root
                    and not _only_inherits_rank(view, a)
                )
            )
            if reason := _own_reason(view, process):
                reasons[process.pid] = reason
            elif owner := next(above, None):
                reasons[process.pid] = f"started by pid {owner.pid}, a worker or rank of the job"
    return reasons
