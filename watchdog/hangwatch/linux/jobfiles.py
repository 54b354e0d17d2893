"""Reading files that a job controls, safely enough for root.

Only regular files are opened: a FIFO would block us, and merely holding a job's pipe changes
when it sees SIGPIPE or the end of input.
"""

import os
import stat
from pathlib import PurePosixPath


def reopen_if_regular(handle: int, flags: int) -> int | None:
    if not stat.S_ISREG(os.fstat(handle).st_mode):
        return None
    return os.open(f"/proc/self/fd/{handle}", flags | os.O_NONBLOCK | os.O_NOCTTY)


def _is_readable(status: os.stat_result, uid: int, other_bit: int) -> bool:
    return uid in (0, status.st_uid) or bool(status.st_mode & other_bit)


def open_descriptor(pid: int, fd: int, flags: int = os.O_RDONLY) -> int | None:
    """Our own descriptor for the regular file that `pid` has open as `fd`, deleted or not.

    The job may hold a file that it has no right to read or write, such as an inherited log, so
    another user's file must be that user's own, or one that anybody may read.
    """
    try:
        handle = os.open(f"/proc/{pid}/fd/{fd}", os.O_PATH)
    except OSError:
        return None
    try:
        uid = owner(pid)
        other_bit = stat.S_IROTH if flags & os.O_ACCMODE == os.O_RDONLY else 0
        if uid != os.geteuid() and not _is_readable(os.fstat(handle), uid, other_bit):
            return None
        return reopen_if_regular(handle, flags)
    except OSError:
        return None
    finally:
        os.close(handle)


def owner(pid: int) -> int:
    """The real uid. The owner of /proc/PID will not do: a process can make that root."""
    with open(f"/proc/{pid}/status", "rb") as status:
        return int(status.read(4096).split(b"\nUid:", 1)[1].split()[0])


def locate(pid: int, path: str) -> int:
    """An O_PATH descriptor for `path` as `pid` sees it; OSError if there is none.

    For another user's process, no symlink is followed and no folder entered that the user
    could not enter.
    """
    base = f"/proc/{pid}/{'root' if path.startswith('/') else 'cwd'}"
    if "\0" in path:
        raise FileNotFoundError(path)
    if (uid := owner(pid)) == os.geteuid() and _shares_our_root(pid):
        return os.open(f"{base}/{path}", os.O_PATH)
    handle = os.open(base, os.O_PATH | os.O_DIRECTORY)
    try:
        for part in PurePosixPath(path.lstrip("/")).parts:
            if part == ".." or not _is_readable(os.fstat(handle), uid, stat.S_IXOTH):
                raise PermissionError(path)
            inner = os.open(part, os.O_PATH | os.O_NOFOLLOW, dir_fd=handle)
            os.close(handle)
            handle = inner
    except OSError:
        os.close(handle)
        raise
    return handle


def _shares_our_root(pid: int) -> bool:
    return os.readlink(f"/proc/{pid}/ns/mnt") == os.readlink("/proc/self/ns/mnt")


def read_file(pid: int, path: str, limit: int) -> bytes | None:
    """The start of a regular file that `pid`'s user could read too."""
    try:
        handle = locate(pid, path)
    except OSError:
        return None
    try:
        status = os.fstat(handle)
        # Size 0 also rules out /proc's files, which may block or describe the reader.
        if not status.st_size or not _is_readable(status, owner(pid), stat.S_IROTH):
            return None
        if (fd := reopen_if_regular(handle, os.O_RDONLY)) is None:
            return None
        with open(fd, "rb") as file:
            return file.read(limit)
    except OSError:
        return None
    finally:
        os.close(handle)


def read_tail(fd: int, limit: int, since: int = 0) -> bytes:
    """At most the last `limit` bytes of a file, and none from before offset `since`."""
    try:
        size = os.fstat(fd).st_size
        start = max(size - limit, since if since <= size else 0)
        return os.pread(fd, size - start, start)
    except OSError:
        return b""
