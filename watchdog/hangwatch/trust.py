"""Files and folders that another user controls, which a privileged hangwatch must not rely on.

Standard library only, since the ledger uses it inside the job.
"""

import contextlib
import errno
import functools
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

# CAP_DAC_OVERRIDE, CAP_KILL and CAP_SYS_PTRACE.
_POWERS = 1 << 1 | 1 << 5 | 1 << 19
_MAX_LINKS = 40


@functools.cache
def _capabilities() -> int:
    with contextlib.suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_bytes().split(b"\nCapEff:")[1].split()[0], 16)
    return 0


def is_privileged() -> bool:
    return os.geteuid() == 0 or bool(_capabilities() & _POWERS)


def is_stranger(uid: int) -> bool:
    """Whether that user would gain by steering us."""
    return uid not in (0, os.geteuid()) and is_privileged()


def distrust(status: os.stat_result) -> str | None:
    """Why another user could have changed this file or folder, if we are privileged."""
    if is_stranger(status.st_uid):
        return f"it belongs to uid {status.st_uid}"
    writers = stat.S_IWOTH | (0 if status.st_gid in (0, os.getegid()) else stat.S_IWGRP)
    is_sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
    is_open = status.st_mode & writers and not is_sticky
    return "other users can write to it" if is_open and is_privileged() else None


def _enter(folder: int, name: str, *, create: bool) -> int:
    if create:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, dir_fd=folder)
    return os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)


@contextlib.contextmanager
def reached(path: Path, *, create: bool = False) -> Iterator[int]:
    """An O_PATH descriptor for `path`, which `create` makes as a folder. Raises OSError.

    It goes one name at a time and refuses another user's links, so that nobody can send a
    privileged write elsewhere, even while it is on its way.
    """
    names, links = list(path.absolute().parts[::-1]), 0
    handle = os.open("/", os.O_PATH)
    try:
        while names:
            name = names.pop()
            try:
                inner = _enter(handle, name, create=False)
            except FileNotFoundError:
                inner = _enter(handle, name, create=create)
            status = os.fstat(inner)
            if stat.S_ISLNK(status.st_mode):
                os.close(inner)
                if is_stranger(status.st_uid) or is_stranger(os.fstat(handle).st_uid):
                    reason = f"{name} is a link that another user controls; name the real path"
                    raise PermissionError(errno.EACCES, reason)
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                if status.st_dev != os.stat("/proc").st_dev:
                    names += Path(os.readlink(name, dir_fd=handle)).parts[::-1]
                    continue
                # What /proc's links say is no path: /dev/stdin leads to `pipe:[42]`.
                inner = os.open(name, os.O_PATH, dir_fd=handle)
            os.close(handle)
            handle = inner
        yield handle
    finally:
        os.close(handle)


def open_to_read(path: Path) -> BinaryIO:
    """The caller asks `distrust` about the open file. Raises OSError."""
    if not is_privileged():
        return path.open("rb")
    with reached(path) as handle:
        # Another user may have put a pipe there, to hold us for ever.
        flags = os.O_NONBLOCK if distrust(os.fstat(handle)) else 0
        return open(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | flags), "rb")


def open_to_append(path: Path, mode: int) -> int:
    """A descriptor for a regular file, made with its folder if need be. Raises OSError."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOFOLLOW
    with reached(path.parent, create=True) as folder:
        fd = os.open(path.name, flags, mode, dir_fd=folder)
    status = os.fstat(fd)
    # A hard link can lead anywhere too.
    if not stat.S_ISREG(status.st_mode) or (status.st_nlink > 1 and is_privileged()):
        os.close(fd)
        raise OSError(errno.EINVAL, f"{path} is not a plain file")
    return fd
