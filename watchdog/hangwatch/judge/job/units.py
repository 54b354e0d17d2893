"""The smallest things that can be stuck by themselves."""

from dataclasses import dataclass, field, replace
from typing import Literal

from hangwatch.judge.job.groups import Group
from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory


@dataclass(frozen=True)
class Unit:
    """`roots` are where its work starts, and `members` include the dead. `key` never changes."""

    kind: Literal["test", "session", "group", "job"]
    key: tuple[object, ...]
    roots: list[ProcessHistory]
    members: list[ProcessHistory]
    test: str | None = None
    groups: list[Group] = field(default_factory=list)

    @property
    def live(self) -> list[ProcessHistory]:
        return [member for member in self.members if member.alive]


def _strays(view: JobView, test: str | None) -> list[ProcessHistory]:
    """The test's processes that lost their parent unseen, known by the test's variable."""
    history = view.history
    lost = (p for p in history.live() if not history.parent(p) and not p.sample.outside)
    return [p for p in lost if test and p.test == test and p.pid not in view.pytest_roles]


def _pytest_unit(view: JobView, runner: ProcessHistory) -> Unit:
    test = view.test(runner)
    members = view.history.subtree([runner, *_strays(view, test)])
    attempt = runner.attempt if runner.test else test
    return Unit(
        "test" if test else "session", ("pytest", runner.pid, attempt), [runner], members, test
    )


def _session_units(view: JobView, controller: ProcessHistory) -> list[Unit]:
    """A unit for each worker that runs a test, or else one for the whole pytest run."""
    children = (child for child in view.history.children(controller) if child.alive)
    workers = [child for child in children if view.pytest_roles.get(child.pid) == "worker"]
    running = [worker for worker in workers if view.test(worker) and not controller.test]
    return [_pytest_unit(view, runner) for runner in running or [controller]]


def _group_unit(view: JobView, group: Group, claimed: set[int]) -> Unit:
    """A group, its launcher and the launcher's other children, which the ranks may wait for."""
    history = view.history
    others = history.subtree(r for g in view.groups if g is not group for r in g.ranks)
    foreign = claimed | {process.pid for process in others}
    around = [group.launcher] if group.launcher else []
    members = {p.pid: p for p in history.subtree(around) if p.pid not in foreign}
    members |= {p.pid: p for p in history.subtree(group.ranks)}
    members |= {p.pid: p for p in history.ancestors(group.live[0])}
    inside = [rank for rank in group.live if not rank.sample.outside]
    key = ("group", group.launcher.pid if group.launcher else None, group.name)
    return Unit("group", key, inside, list(members.values()))


def _lasting_groups(view: JobView) -> list[Group]:
    """Ranks that keep being started only to die are their launcher's failure."""
    return [group for group in view.groups if not all(map(view.is_doomed, group.live))]


def _groups_in(view: JobView, unit: Unit) -> list[Group]:
    pids = {member.pid for member in unit.live}
    return [g for g in _lasting_groups(view) if any(rank.pid in pids for rank in g.live)]


def find_units(view: JobView) -> list[Unit]:
    history = view.history
    units: list[Unit] = []
    claimed: set[int] = set()
    for process in history.live():
        role = view.pytest_roles.get(process.pid)
        if role is None or process.pid in claimed or process.sample.outside:
            continue
        if not any(view.role(p) == "rank" for p in (process, *history.ancestors(process))):
            units += _session_units(view, process)
            claimed |= {member.pid for member in history.subtree([process])}
    claimed |= {member.pid for unit in units for member in unit.members}
    for group in _lasting_groups(view):
        free = [r for r in group.live if r.pid not in claimed and not r.sample.outside]
        if free and not all(map(view.is_idle, group.live)):
            units.append(_group_unit(view, group, claimed))
    root = history.processes.get(history.root)
    if not units and root and root.alive:
        inside = [process for process in history.processes.values() if not process.sample.outside]
        units.append(Unit("job", ("job",), [root], inside))
    return [replace(unit, groups=_groups_in(view, unit)) for unit in units]
