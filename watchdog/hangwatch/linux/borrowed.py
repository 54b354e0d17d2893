"""A job's socket in our hands for an instant, to ask it what no table in /proc says.

sock_diag sees only our own network namespace, and entering another takes CAP_SYS_ADMIN. This takes
Linux 5.6 and the right to trace. Nothing is read from the socket, and nothing in it is set.
If the job closes it just then, the close takes effect only when we let go.
"""

import contextlib
import ctypes
import os
import socket
from collections.abc import Callable
from typing import TypeVar

from hangwatch.linux import procfs
from hangwatch.linux.pidfd import open_pidfd

Answer = TypeVar("Answer")

_GET_DESCRIPTOR = 438
_syscall = ctypes.CDLL(None).syscall


def _has_traffic_class(pid: int) -> bool:
    """Under cgroup v1 a socket takes the class of whoever receives it, and would lose its own."""
    for line in procfs.decode(procfs.read(f"/proc/{pid}/cgroup")).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if "net_cls" in controllers:
            return bool(procfs.read(f"/sys/fs/cgroup/net_cls{path}/net_cls.classid").strip(b"0\n"))
    return False


def _ask(pidfd: int, fd: int, name: str, question: Callable[[socket.socket], Answer]) -> Answer:
    copy = _syscall(*map(ctypes.c_long, (_GET_DESCRIPTOR, pidfd, fd, 0)))
    if copy < 0:
        raise PermissionError(name)
    try:
        borrowed = socket.socket(fileno=copy)
    except OSError:
        os.close(copy)
        raise
    with borrowed:
        if f"socket:[{os.fstat(copy).st_ino}]" != name:
            raise FileNotFoundError(name)
        return question(borrowed)


def ask_sockets(
    pid: int, sockets: dict[int, str], question: Callable[[socket.socket], Answer]
) -> dict[str, Answer]:
    """The answers, by name, of those that could be had. `sockets` has names by descriptor."""
    # With a default timeout, Python would make the job's socket non-blocking.
    if socket.getdefaulttimeout() is not None or _has_traffic_class(pid):
        return {}
    if (pidfd := open_pidfd(pid)) is None:
        return {}
    answers = {}
    try:
        for fd, name in sockets.items():
            with contextlib.suppress(OSError):
                answers[name] = _ask(pidfd, fd, name, question)
    finally:
        os.close(pidfd)
    return answers
