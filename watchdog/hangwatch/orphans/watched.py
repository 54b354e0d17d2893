"""The orphans of a job that `run` or `attach` has watched. Its history gives the proof's facts."""

import itertools

from hangwatch.incident.model import Role
from hangwatch.judge.job.groups import launcher_of
from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory
from hangwatch.libraries.launchers import RANK_VARIABLE
from hangwatch.libraries.rules import INFRASTRUCTURE, CodeRole, Program
from hangwatch.orphans.model import Machine, Orphan, ProcessKind, Resident, Roster, Watched
from hangwatch.orphans.proof import prove

_POOLED = (Program.SPAWNED_CHILD, Program.SPAWNED_POOL_WORKER, *INFRASTRUCTURE)


def _role(view: JobView, process: ProcessHistory) -> Role:
    """Some clusters give the whole job a RANK, which does not make its servers ranks."""
    role, root = view.role(process), view.history.processes.get(view.history.root)
    own = process.sample.variables.get(RANK_VARIABLE)
    is_inherited = own and root and root.sample.variables.get(RANK_VARIABLE) == own
    return "helper" if role == "rank" and is_inherited and not process.joined_group else role


def _watched(view: JobView, process: ProcessHistory) -> Watched:
    history, role = view.history, _role(view, process)
    launcher = launcher_of(history, process) if role == "rank" else None
    dead = itertools.takewhile(lambda ancestor: not ancestor.alive, history.ancestors(process))
    dead_ranks = (a.pid for a in dead if a.pid != history.root and _role(view, a) == "rank")
    return Watched(
        role=role,
        is_pooled=process.program in _POOLED or CodeRole.MULTIPROCESSING_CHILD in process.roles,
        has_launcher=launcher is not None and launcher.alive,
        dead_rank=next(dead_ranks, None),
    )


def _kind(view: JobView, process: ProcessHistory) -> ProcessKind | None:
    if view.role(process) == "controller":
        return "pytest"
    return "launcher" if view.is_known_launcher(process) else None


def _resident(view: JobView, process: ProcessHistory) -> Resident:
    """Its parent is the nearest live process that it descends from, whoever has adopted it."""
    return Resident(
        pid=process.pid,
        start=process.start,
        ppid=next((a.pid for a in view.history.ancestors(process) if a.alive), 0),
        python=process.sample.python,
        kind=_kind(view, process),
    )


def orphans_of(view: JobView) -> list[Orphan]:
    """For a job whose command has ended. The keep list is not applied."""
    live = view.history.live()
    watched = {p.pid: _watched(view, p) for p in live if not p.sample.outside}
    machine = Machine({p.pid: _resident(view, p) for p in live}, Roster(), watched=watched)
    return prove(machine, {}, in_scope=lambda p: p.pid in watched, is_kept=lambda p: False)
