"""Ownership of a Unix socket's path.

ZeroMQ's own bind deletes whatever is at the path, a live socket included, and leaves the mode to
the umask. So the socket is made here and handed to it.
"""

import contextlib
import errno
import fcntl
import os
import socket
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from hangwatch import trust

_TURN_SECONDS = 1.0


class OwnedSocket:
    """Listens at `path`, replacing only a socket that nobody listens on. Raises OSError."""

    def __init__(self, path: Path, mode: int = 0o600) -> None:
        self._path = path.absolute()
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            # Linux gives the file the socket's own mode, so it is never open to others.
            os.fchmod(self.socket.fileno(), mode)
            with trust.reached(self._path.parent), _turn_in(self._path.parent):
                _remove_if_stale(path)
                self.socket.bind(str(path))
                self.socket.listen(socket.SOMAXCONN)
                self._file = os.lstat(path)
                if stat.S_IMODE(self._file.st_mode) != mode:
                    os.chmod(path, mode)  # The umask took away more than was asked for.
        except OSError:
            self.socket.close()
            raise

    def unlink(self) -> None:
        """Call this while still listening. Afterwards, another program may have bound the path."""
        with contextlib.suppress(OSError):
            if os.path.samestat(os.lstat(self._path), self._file):
                self._path.unlink()


@contextlib.contextmanager
def _turn_in(folder: Path) -> Iterator[None]:
    """Keep two programs that start together from both finding one socket stale.

    Anyone can lock a shared folder, and not every folder can be locked, so this gives up rather
    than keep a publisher from starting.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            deadline = time.monotonic() + _TURN_SECONDS
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(0.005)
        yield


def _remove_if_stale(path: Path) -> None:
    try:
        mode = os.lstat(path).st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISSOCK(mode):
        raise OSError(errno.EEXIST, "the path exists and is not a socket")
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
        result = probe.connect_ex(str(path))
    if result == errno.EACCES:
        raise OSError(result, "the socket there is another user's")
    if result not in (errno.ECONNREFUSED, errno.ENOENT):
        raise OSError(errno.EADDRINUSE, "it is already in use by a running program")
    path.unlink(missing_ok=True)
