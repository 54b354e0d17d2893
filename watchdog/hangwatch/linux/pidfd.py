"""Handles that name one process even if its pid is reused, where the system gives them.

Older kernels and gVisor have none, and a seccomp filter may refuse them. The calls are made by
number, because a Python that was built against old headers, as conda's is, lacks them.
"""

import ctypes
import os

# Calls this recent have one number on every architecture that we run on.
_SEND_SIGNAL, _OPEN = 424, 434
_syscall = ctypes.CDLL(None).syscall


def _call(*arguments: int) -> int:
    return int(_syscall(*map(ctypes.c_long, arguments)))


def open_pidfd(pid: int) -> int | None:
    """None if there is none to be had, or the process is gone. It is readable once that exits."""
    fd = _call(_OPEN, pid, 0)
    return fd if fd >= 0 else None


def open_for_signals(pid: int) -> int | None:
    """A pidfd, or else the process's folder in /proc, through which Linux also takes signals."""
    if (fd := open_pidfd(pid)) is not None:
        return fd
    try:
        return os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return None


def send_signal(handle: int, number: int) -> bool:
    """Whether it was sent."""
    return _call(_SEND_SIGNAL, handle, number, 0, 0) == 0
