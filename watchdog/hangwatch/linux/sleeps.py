"""The system call that /proc shows a thread asleep in, and what a stop would do to that call."""

import functools
import os
import socket
from typing import NamedTuple

from hangwatch.linux import procfs
from hangwatch.linux.registers import SystemCall
from hangwatch.linux.syscall_numbers import SYSCALL_NAMES

EPOLLS = frozenset({"epoll_wait", "epoll_pwait", "epoll_pwait2"})
READS = frozenset({"read", "readv", "pread64", "recvfrom", "recvmsg", "splice"})
WRITES = frozenset({"write", "writev", "pwrite64", "sendto", "sendmsg", "sendfile"})
# A stop fails these with EINTR; those on a socket, only if it has a timeout. See signal(7).
MAY_FAIL = EPOLLS | READS | WRITES | {
    "accept", "accept4", "connect", "rt_sigtimedwait", "recvmmsg", "sendmmsg", "semop",
    "semtimedop", "io_getevents", "io_pgetevents", "io_uring_enter",
}  # fmt: skip
_RESUMED = frozenset({
    "futex", "nanosleep", "clock_nanosleep", "poll", "ppoll", "select", "pselect6", "wait4",
    "waitid", "pause", "rt_sigsuspend", "flock", "fcntl", "restart_syscall",
})  # fmt: skip
_FLAGS_POSITION = {"recvfrom": 3, "recvmsg": 2}


class Sleep(NamedTuple):
    """`call` is None for a thread that waits for a page, or is stopped."""

    call: SystemCall | None
    stack_pointer: int
    program_counter: int


@functools.cache
def shows_calls() -> bool:
    """Whether this kernel's /proc has the system call that a thread sleeps in. gVisor's has not."""
    return os.path.exists("/proc/self/syscall")


def read_sleep(task: str) -> Sleep | None:
    """Of the thread with this folder. None if it runs, and LookupError if /proc does not say."""
    if not (words := procfs.read(f"{task}/syscall").split()):
        raise LookupError(task)
    if len(words) == 1:
        return None
    number, *arguments, stack_pointer, program_counter = (int(word, 0) for word in words)
    call = SystemCall(SYSCALL_NAMES.get(number, ""), tuple(arguments)) if arguments else None
    return Sleep(call, stack_pointer, program_counter)


def is_resumed(tid: int, call: SystemCall) -> bool:
    """Whether the kernel goes on with the call after a stop, as if there had been none."""
    if call.name in ("read", "readv"):
        return (procfs.link(f"/proc/{tid}/fd/{call.arguments[0]}") or "").startswith("pipe:")
    return call.name in _RESUMED


def may_be_cut_short(call: SystemCall) -> bool:
    """Whether a stop makes it return what it has moved so far, which no retry on EINTR mends."""
    position = _FLAGS_POSITION.get(call.name)
    return call.name in WRITES or bool(position and call.arguments[position] & socket.MSG_WAITALL)
