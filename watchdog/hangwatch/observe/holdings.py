"""What orphans hold: ports, and the shared memory and lock files that may outlast them."""

import contextlib
import os
import re
import stat

from hangwatch.linux import jobfiles, procfs, sockets
from hangwatch.linux.symbols import MAX_MAPS_BYTES

MAX_FILES = 256
_SHARED_MAPPING = re.compile(rb" (/dev/shm/.*)$", re.MULTILINE)
_LOCK_NAME = re.compile(r"[/._-]lock$|\.lck$")


def listening_ports(pid: int) -> tuple[int, ...]:
    own = {name for name in procfs.descriptors(pid).values() if name.startswith("socket:")}
    table = sockets.tcp_sockets(pid) if own else {}
    return tuple(sorted({table[n].local[1] for n in own & table.keys() if table[n].listening}))


class HeldFiles:
    """Handles that read nothing and, once a process and its view of the disk are gone, still
    tell whether its files have a name."""

    def __init__(self) -> None:
        self._handles: dict[str, int] = {}

    def add(self, pid: int) -> None:
        maps = procfs.read(f"/proc/{pid}/maps", MAX_MAPS_BYTES)
        paths = set(map(procfs.decode, _SHARED_MAPPING.findall(maps)))
        for fd, path in procfs.descriptors(pid).items():
            is_locked = path.startswith("/") and b"\nlock:" in procfs.read(
                f"/proc/{pid}/fdinfo/{fd}"
            )
            if is_locked or path.startswith("/dev/shm/") or _LOCK_NAME.search(path):
                paths.add(path)
        for path in sorted(paths - self._handles.keys())[: MAX_FILES - len(self._handles)]:
            with contextlib.suppress(OSError):
                self._handles[path] = jobfiles.locate(pid, path)

    def remaining(self) -> tuple[str, ...]:
        found = ((path, os.fstat(handle)) for path, handle in self._handles.items())
        return tuple(path for path, s in found if s.st_nlink and stat.S_ISREG(s.st_mode))

    def close(self) -> None:
        while self._handles:
            os.close(self._handles.popitem()[1])
