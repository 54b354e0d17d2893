"""Every process on the machine, at the cost of one listing of /proc and a read for each new one."""

import os
import threading

from hangwatch.observe import procfs
from hangwatch.observe.procfs import Stat


class ProcessTable:
    """Each entry is the process as it was first seen. Several watchers may share one table."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_pid = b""
        self._inodes: dict[int, int] = {}
        self._stats: dict[int, Stat] = {}

    def refresh(self) -> dict[int, Stat]:
        """The same dictionary is returned again, and never changed, until a process is born."""
        with self._lock:
            last_pid = procfs.read("/proc/loadavg").rpartition(b" ")[2]
            if last_pid != self._last_pid or not last_pid.strip(b"0\n"):
                listed_all = self._list()
                # A pid is given out a moment before its process shows in /proc.
                is_listed = last_pid.strip().isdigit() and int(last_pid) in self._inodes
                self._last_pid = last_pid if is_listed or listed_all else b""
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
