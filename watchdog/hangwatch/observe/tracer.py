"""A program that traces one thread's system calls for a moment: `tracer TID SECONDS`.

A polled path or port is in no open descriptor, so nothing else shows it. This runs as a process
of its own because the kernel frees the thread at once however that process ends. It prints one
line of JSON for each call: its kind, what it was aimed at and its result.
"""

import ctypes
import json
import os
import re
import signal
import socket
import struct
import sys

from hangwatch.observe import procfs
from hangwatch.observe.memory import Memory
from hangwatch.observe.syscall_numbers import SYSCALL_NAMES

MAX_CALLS = 400
MAX_SLEEPS = 4
_SYSCALL, _SEIZE, _INTERRUPT, _GET_SYSCALL_INFO = 24, 0x4206, 0x4207, 0x420E
_TRACESYSGOOD, _WAIT_ALL = 1, 0x40000000
_ENTRY, _EXIT = 1, 2
_PATH_ARGUMENT = {
    "open": 0, "stat": 0, "lstat": 0, "access": 0, "mkdir": 0, "link": 1, "symlink": 1,
    "openat": 1, "newfstatat": 1, "statx": 1, "faccessat": 1, "faccessat2": 1, "mkdirat": 1,
    "symlinkat": 2, "linkat": 3,
}  # fmt: skip
_WAITING = re.compile(rb"(?i)waiting|retry|trying|not (?:yet|ready|acquired)|attempt")
_POLLED_LOCK_COMMANDS = (6, 37)  # F_SETLK, F_OFD_SETLK
_SLEEPS = ("nanosleep", "clock_nanosleep", "select", "pselect6", "epoll_wait")

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


def _address(raw: bytes) -> str | None:
    family = int.from_bytes(raw[:2], sys.byteorder)
    port = int.from_bytes(raw[2:4], "big")
    if family == socket.AF_INET and len(raw) >= 8:
        return f"{socket.inet_ntop(family, raw[4:8])}:{port}"
    if family == socket.AF_INET6 and len(raw) >= 24:
        return f"[{socket.inet_ntop(family, raw[8:24])}]:{port}"
    return procfs.decode(raw[2:].strip(b"\0")) if family == socket.AF_UNIX else None


def _describe(tid: int, memory: Memory, name: str, arguments: list[int]) -> tuple[str, str | None]:
    if name in _PATH_ARGUMENT:
        path = procfs.decode(memory.string(arguments[_PATH_ARGUMENT[name]], 1024))
        folder = procfs.link(f"/proc/{tid}/cwd") or "/"
        return "path", os.path.normpath(os.path.join(folder, path)) if path else None
    if name == "flock" or (name == "fcntl" and arguments[1] in _POLLED_LOCK_COMMANDS):
        return "lock", procfs.link(f"/proc/{tid}/fd/{arguments[0]}")
    if name in ("wait4", "waitid"):
        return "child", str(ctypes.c_int32(arguments[name == "waitid"]).value)
    if name == "connect":
        return "address", _address(memory.read(arguments[1], min(arguments[2], 110)))
    if name in ("sendto", "recvfrom", "sendmsg", "recvmsg", "read", "write"):
        target = procfs.link(f"/proc/{tid}/fd/{arguments[0]}") or ""
        if target.startswith("socket:"):
            return "transfer", target
        if name == "write":
            text = memory.read(arguments[1], min(arguments[2], 300))
            return "waiting" if not text.strip() or _WAITING.search(text) else "write", target
        return "read", target if name == "read" else None
    return name, None


def _trace(tid: int, memory: Memory) -> None:
    info = ctypes.create_string_buffer(88)
    kind, target, calls, sleeps = "", None, 0, 0
    while calls < MAX_CALLS and sleeps < MAX_SLEEPS:
        # WNOWAIT leaves a signal with the kernel, which delivers it even if we die here.
        event = os.waitid(os.P_PID, tid, os.WEXITED | os.WSTOPPED | os.WNOWAIT | _WAIT_ALL)
        if event is None or event.si_code != os.CLD_TRAPPED:
            return
        stop, is_event, forwarded = event.si_status & 0xFF, event.si_status >> 8, 0
        if stop == signal.SIGTRAP | 0x80:
            if _libc.ptrace(_GET_SYSCALL_INFO, tid, len(info), info) <= 0:
                return
            if info.raw[0] == _ENTRY:
                number, *arguments = struct.unpack_from("7Q", info.raw, 24)
                kind, target = _describe(tid, memory, SYSCALL_NAMES.get(number, ""), arguments)
                calls, sleeps = calls + 1, sleeps + (kind in _SLEEPS)
            elif info.raw[0] == _EXIT and target:
                result = struct.unpack_from("q", info.raw, 24)[0]
                print(json.dumps([kind, target, result]), flush=True)
        elif not is_event:
            forwarded = stop
        elif stop != signal.SIGTRAP:
            return  # Somebody stopped the job. Leaving keeps it stopped.
        _libc.ptrace(_SYSCALL, tid, None, forwarded)


def main() -> int:
    tid, seconds = int(sys.argv[1]), float(sys.argv[2])
    if _libc.ptrace(_SEIZE, tid, None, _TRACESYSGOOD) != 0:
        return 1
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.setitimer(signal.ITIMER_REAL, seconds)
    _libc.ptrace(_INTERRUPT, tid, None, None)
    with Memory(tid) as memory:
        _trace(tid, memory)
    return 0


if __name__ == "__main__":
    sys.exit(main())
