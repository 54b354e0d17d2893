"""How near each member of a unit lies to the path of waits, going by what is known without a
closer look. The wait graph adds the peers of pipes, sockets and locks."""

from collections.abc import Sequence

from hangwatch.judge.job.units import Unit
from hangwatch.judge.job.view import JobView
from hangwatch.judge.progress import onlookers
from hangwatch.judge.progress.standards import Place
from hangwatch.judge.records import ProcessHistory
from hangwatch.judge.waits import threads
from hangwatch.judge.waits.model import Wait
from hangwatch.libraries.rules import COMMUNICATION, FOR_CHILDREN, Kind, Program
from hangwatch.patterns import is_found

# A process in one of these waits is not waiting for its children.
_SELF_CONTAINED = COMMUNICATION | {
    Kind.LOCK, Kind.FILE_LOCK, Kind.LOCK_FILE, Kind.INPUT, Kind.STOPPED, Kind.EVENT, Kind.QUEUE,
    Kind.JOIN,
}  # fmt: skip


def _named(view: JobView, parent: ProcessHistory, wait: Wait) -> list[ProcessHistory]:
    if wait.kind is not Kind.PIPE or wait.rule:
        return view.named_children(parent, wait)
    live = (child for child in view.history.children(parent) if child.alive)
    return [child for child in live if not set(wait.reads).isdisjoint(child.sample.pipes)]


def _may_wait_for_a_sibling(view: JobView, process: ProcessHistory) -> bool:
    """Going by where its waiting ends, below any shells and pipelines."""
    family = [member for member in view.history.subtree([process]) if member.alive]
    kinds = {view.kind(member) for member in family if not view.is_idle(member)}
    passed_on = {Kind.CHILD, Kind.PIPE} if len(family) > 1 else set()
    return not kinds - passed_on or not kinds - passed_on <= _SELF_CONTAINED - {Kind.STORE}


def _place_of_child(view: JobView, parent: ProcessHistory, child: ProcessHistory) -> Place:
    if not parent.alive or parent.is_fork_server or onlookers.only_looks_on(view.history, parent):
        return Place.AWAITED
    place = Place.ASIDE
    working = threads.working_threads(view, parent)
    for thread in working + [t for t in view.helpers(parent) if t not in working]:
        wait = view.thread_wait(parent, thread)
        is_read = wait is not None and not set(wait.reads).isdisjoint(child.sample.pipes)
        if thread not in working:
            place = max(place, Place.POLLED if is_read else Place.ASIDE)
        elif wait is None:
            place = max(place, Place.POLLED if thread.has_state else Place.AWAITED)
        elif (named := _named(view, parent, wait)) and child not in named:
            # The child that it waits for may in turn wait for a sibling.
            if any(_may_wait_for_a_sibling(view, other) for other in named):
                place = max(place, Place.POLLED)
        elif child.program is Program.SIDECAR and not named:
            continue  # A wait for any child is not for this one, nor for its own helpers.
        elif wait.kind in FOR_CHILDREN or is_read:
            return Place.AWAITED
        elif wait.kind not in _SELF_CONTAINED:
            place = max(place, Place.POLLED)
    return place


def places(view: JobView, unit: Unit) -> dict[int, Place]:
    """Members that are left out are `ASIDE`."""
    history, members = view.history, {member.pid for member in unit.members}
    ranks = [rank for group in unit.groups for rank in group.live]
    kinds = {view.kind(rank) for rank in ranks}
    found = dict.fromkeys((process.pid for process in ranks), Place.AWAITED)
    if kinds & COMMUNICATION and kinds != {Kind.STORE} and kinds <= _SELF_CONTAINED:
        pending = list(ranks)
    else:
        tops = [m for m in unit.members if not (p := history.parent(m)) or p.pid not in members]
        found |= dict.fromkeys((p.pid for p in (*tops, *unit.roots)), Place.AWAITED)
        pending = [history.processes[pid] for pid in found]
    for process in pending:
        for child in history.children(process):
            if child.pid not in found:
                place = min(found[process.pid], _place_of_child(view, process, child))
                if place is not Place.ASIDE:
                    found[child.pid] = place
                    pending.append(child)
    return found


def is_sidecar(process: ProcessHistory, patterns: Sequence[str]) -> bool:
    is_known = process.program is Program.SIDECAR
    return is_known or any(is_found(pattern, process.command) for pattern in patterns)
