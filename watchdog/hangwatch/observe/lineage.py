"""Which processes are a job's, and who started each, whatever became of its parent since."""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from hangwatch.linux import procfs
from hangwatch.linux.procfs import Stat
from hangwatch.linux.table import ProcessTable, newest_pids, process_stat
from hangwatch.observe.tree import ProcessTree

# How many refreshes an exited process is kept for, to claim children that it left unseen.
_REMEMBERED_REFRESHES = 3
_REMEMBERED_LAYOUTS = 4096
# How long we wait for the successor of an orphan that went before its mark was read.
_AMBUSH_SECONDS = 0.1
_MAX_ENVIRONMENT_BYTES = 1 << 21


class Member(NamedTuple):
    stat: Stat
    parent: int


class _Link(NamedTuple):
    """All have one `start`, since what stands in for a lost parent may be the younger."""

    pid: int
    parent: int = 0
    start: int = 0


class Lineage:
    """A root and its descendants, never ourselves or our tools.

    Where we are a subreaper, `is_the_jobs` tells which of our own children came from the job.
    Where we could not become one, orphans go to init, and `mark` tells which are the job's: it is
    an entry that we put in its environment.
    """

    def __init__(
        self,
        root: Stat,
        table: ProcessTable,
        is_the_jobs: Callable[[int], bool] | None = None,
        *,
        mark: str | None = None,
    ) -> None:
        self.root = root
        self.table = table
        self.members = {root.pid: Member(root, root.ppid)}
        self._own_pid = os.getpid()
        self._is_the_jobs, self._mark = is_the_jobs, mark
        self._has_missed_one = False
        self._considered: dict[int, Stat] = {}
        self._originals: dict[tuple[int, ...], int] = {}
        self._note_layout(root)
        self._departed: list[dict[int, Member]] = []

    @property
    def is_subreaper(self) -> bool:
        return self._is_the_jobs is not None

    def adopt(self, stat: Stat, parent: int) -> None:
        self.members[stat.pid] = Member(stat, parent)
        self._considered = {}

    def refresh(self) -> list[Stat]:
        """Update `members`, and return the last that was seen of those that have exited."""
        gone = {}
        for pid, member in list(self.members.items()):
            stat = member.stat if member.stat.exited else procfs.stat(pid)
            is_same = stat is not None and stat.start == member.stat.start
            if stat and is_same:
                self.members[pid] = Member(stat, member.parent)
                self._note_layout(stat)
            if not (stat and is_same) or stat.exited:
                gone[pid] = self.members.pop(pid)
        self._departed = [gone, *self._departed[: _REMEMBERED_REFRESHES - 1]]
        # Listed last, or one that forks and exits in between would leave no trace.
        listed = self.table.refresh()
        if listed is not self._considered:
            new = [stat for pid, stat in listed.items() if self._considered.get(pid) is not stat]
            self._considered = listed
            self._has_missed_one = False
            self._claim(new)
            if self._has_missed_one:
                next(self.births(_AMBUSH_SECONDS), None)
        return [member.stat for member in gone.values()]

    def births(self, seconds: float) -> Iterator[Member]:
        """New members within microseconds of their birth, by spinning. Some may be missed."""
        known = self._known()
        for pid in newest_pids(seconds):
            if pid in known or pid == self._own_pid:
                continue
            stat = process_stat(pid)
            if stat and stat.start >= self.root.start and (parent := self._parent_of(stat, known)):
                known[pid], self.members[pid] = stat, Member(stat, parent)
                yield self.members[pid]

    def _known(self) -> dict[int, Stat]:
        groups = (*self._departed, self.members)
        return {pid: member.stat for group in groups for pid, member in group.items()}

    def _with_listed_parent(self, stat: Stat) -> Stat:
        """If its parent went before that was seen, it has another by now."""
        again = None if stat.ppid in self._considered else procfs.stat(stat.pid)
        if again is None or again.start != stat.start:
            return stat
        return again if again.has_memory else again._replace(layout=stat.layout, forked=stat.forked)

    def _claim(self, candidates: Iterable[Stat]) -> None:
        known = self._known()
        waiting = sorted(
            (
                stat if stat.ppid in known else self._with_listed_parent(stat)
                for stat in candidates
                if stat.start >= self.root.start and stat.pid != self._own_pid
            ),
            key=lambda stat: (stat.start, stat.pid),
        )
        # Pids wrap, so within one clock tick a child can sort before its parent.
        while waiting:
            unclaimed = []
            for stat in waiting:
                if stat.pid in known and known[stat.pid].start == stat.start:
                    continue
                if (parent := self._parent_of(stat, known)) is None:
                    unclaimed.append(stat)
                    continue
                known[stat.pid] = stat
                self._note_layout(stat)
                self.members[stat.pid] = Member(stat, parent)
            waiting = unclaimed if len(unclaimed) < len(waiting) else []

    def _parent_of(self, stat: Stat, known: dict[int, Stat]) -> int | None:
        if stat.ppid in self.members and known[stat.ppid].start <= stat.start:
            return stat.ppid
        is_handed_to_us = stat.ppid == self._own_pid
        if is_handed_to_us and not (self._is_the_jobs and self._is_the_jobs(stat.pid)):
            return None
        # It lost its parent before we saw it. A session is only ever inherited, and a fork has
        # the randomised addresses of the process that it was copied from.
        leader = known.get(stat.session)
        if leader and leader.session == stat.session and leader.start <= stat.start:
            if is_handed_to_us or self._own_pid not in procfs.ancestors(stat.pid):
                return leader.pid
        elif stat.forked and (original := self._originals.get(stat.layout)):
            # Its parent was a copy too, and has exited; failing that, the original stands in.
            exited = [
                s for s in known.values() if s.layout == stat.layout and s.pid not in self.members
            ]
            return max(exited, key=lambda copy: copy.start).pid if exited else original
        return self._own_pid if is_handed_to_us or self._is_marked_orphan(stat) else None

    def _is_marked_orphan(self, stat: Stat) -> bool:
        if self._mark is None or stat.ppid != 1:
            return False
        entries = procfs.read(f"/proc/{stat.pid}/environ", _MAX_ENVIRONMENT_BYTES).split(b"\0")
        self._has_missed_one |= stat.has_memory and not procfs.argv(stat.pid)
        if is_marked := self._mark.encode() in entries:
            # Its copies are then known even if they exit before their mark can be read.
            self._remember_layout(stat)
        return is_marked

    def _note_layout(self, stat: Stat) -> None:
        if stat.forked or stat.layout in self._originals:
            return
        # Without the kernel's flag, a fork whose original has gone would pass for a new program.
        parent = self.members.get(stat.ppid)
        is_new = stat.ppid == self._own_pid or (parent and parent.stat.layout != stat.layout)
        if is_new or procfs.has_full_stat():
            self._remember_layout(stat)

    def _remember_layout(self, stat: Stat) -> None:
        if all(stat.layout) and stat.layout not in self._originals and _addresses_are_random():
            self._originals[stat.layout] = stat.pid
            if len(self._originals) > _REMEMBERED_LAYOUTS:
                live = {member.stat.layout for member in self.members.values()}
                dead = [layout for layout in self._originals if layout not in live]
                for layout in dead[: len(dead) // 2]:
                    del self._originals[layout]

    def below(self, pids: Collection[int]) -> set[int]:
        """The live members among `pids` and their descendants, through exited parents too."""
        links = {pid: _Link(pid) for pid in pids}  # A forgotten process may still have children.
        for group in (*self._departed, self.members):
            links.update((pid, _Link(pid, member.parent)) for pid, member in group.items())
        found = ProcessTree(links, attrgetter("parent")).subtree(links[pid] for pid in pids)
        return {link.pid for link in found} & self.members.keys()


@functools.cache
def _addresses_are_random() -> bool:
    disabled_for_us = int(procfs.read("/proc/self/personality") or b"0", 16) & 0x40000
    return not disabled_for_us and procfs.read("/proc/sys/kernel/randomize_va_space")[:1] in b"12"
