"""Every process on the machine, at the cost of one listing of /proc and a read for each new one."""

import os
import threading
import time
from collections.abc import Iterator

from hangwatch.linux import procfs
from hangwatch.linux.procfs import Stat

# How many pids that were given out during one listing are caught up with.
_MAX_LATE_PIDS = 4096
_UNFINISHED_FORKS = 4
_NEWEST_PIDS = 16
_MAX_LISTINGS = 32


def last_pid() -> int:
    """The newest pid that was given to a process or a thread; 0 if the kernel does not say."""
    text = procfs.read("/proc/loadavg").rpartition(b" ")[2].strip()
    return int(text) if text.isdigit() else 0


def newest_pids(seconds: float) -> Iterator[int]:
    """Pids as they are given out, by spinning. Some may be missed, and some come twice."""
    until, seen = time.monotonic() + seconds, last_pid() - 1
    if seen < 0:
        yield from _newly_listed(until)
        return
    while time.monotonic() < until:
        newest = last_pid()
        yield from range(newest, max(seen, newest - _NEWEST_PIDS), -1)
        # A pid is given out a moment before its process shows, so the newest is tried again.
        seen = newest - 1


def _newly_listed(until: float) -> Iterator[int]:
    seen = set(sorted(procfs.numbered_entries("/proc"))[:-_NEWEST_PIDS])
    while True:
        listed = set(procfs.numbered_entries("/proc"))
        yield from sorted(listed - seen, reverse=True)[:_NEWEST_PIDS]
        if time.monotonic() > until:
            return
        seen = listed


def process_stat(pid: int) -> Stat | None:
    """None for a thread, which /proc does not list but does answer for."""
    stat = procfs.stat(pid)
    if stat and stat.thread_count > 1:
        return stat if procfs.number(procfs.read(f"/proc/{pid}/status"), b"Tgid") == pid else None
    return stat


class ProcessTable:
    """Each entry is the process as it was first seen. Several watchers may share one table."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_pid = 0
        self._inodes: dict[int, int] = {}
        self._stats: dict[int, Stat] = {}

    def refresh(self) -> dict[int, Stat]:
        """The same dictionary is returned again, and never changed, until a process is born."""
        with self._lock:
            newest = last_pid()
            if newest != self._last_pid or not newest:
                listed_all = self._list()
                late = self._catch_up(newest) if newest else self._list_again()
                if late:
                    self._stats = self._stats | late
                    self._inodes |= dict.fromkeys(late, 0)
                # A pid is given out a moment before its process shows in /proc.
                self._last_pid = newest if newest in self._inodes or listed_all else 0
            return self._stats

    def _list(self) -> bool:
        """Whether nothing has changed."""
        with os.scandir("/proc") as entries:
            # The inode changes when a pid is reused.
            inodes = {int(entry.name): entry.inode() for entry in entries if entry.name.isdigit()}
        if inodes == self._inodes:
            return True
        stats = {}
        for pid, inode in inodes.items():
            known = self._stats.get(pid) if self._inodes.get(pid) == inode else None
            if stat := known or procfs.stat(pid):
                stats[pid] = stat
        self._inodes, self._stats = inodes, stats
        return False

    def _list_again(self) -> dict[int, Stat]:
        """In place of `_catch_up` where the newest pid is unknown: until none slips away unread."""
        late, seen = dict[int, Stat](), set(self._inodes)
        for _ in range(_MAX_LISTINGS):
            new = sorted(set(procfs.numbered_entries("/proc")) - seen, reverse=True)
            seen.update(new)
            stats = [stat for stat in map(procfs.stat, new) if stat]
            late.update((stat.pid, stat) for stat in stats)
            if sum(stat.has_memory for stat in stats) == len(new):
                break
        return late

    def _catch_up(self, listed_from: int) -> dict[int, Stat]:
        """Those born since the listing began, in order, until no more pids are given out.

        A process that keeps forking and exiting is in no listing. But each one's successor has a
        later pid, so this sees one of them alive.
        """
        late, pid, newest = {}, max(listed_from - _UNFINISHED_FORKS, 0), listed_from
        for _ in range(_MAX_LATE_PIDS):
            if pid == newest and (newest := last_pid()) == pid:
                break
            # After pids have wrapped round, go on a little before the newest.
            pid = pid + 1 if pid < newest else max(newest - 256, 1)
            if pid not in self._stats and (stat := process_stat(pid)):
                late[pid] = stat
        return late
