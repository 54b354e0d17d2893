"""A program that traces one thread's system calls for a moment: `tracer TID SECONDS`.

A polled path or port is in no open descriptor, so nothing else shows it. This runs as a process
of its own because the kernel frees the thread at once however that process ends. It prints one
line of JSON for each fact: its kind, what it was aimed at and its result.
"""

import ctypes
import json
import os
import re
import signal
import socket
import struct
import sys
import zlib

from hangwatch.linux import procfs
from hangwatch.linux.file_calls import CHANGES, CREATIONS, PATH_POSITION, named_path
from hangwatch.linux.memory import Memory
from hangwatch.linux.syscall_numbers import SYSCALL_NAMES

MAX_CALLS = 400
MAX_SLEEPS = 4
_SYSCALL, _SEIZE, _INTERRUPT, _GET_SYSCALL_INFO = 24, 0x4206, 0x4207, 0x420E
_TRACESYSGOOD, _WAIT_ALL = 1, 0x40000000
_ENTRY, _EXIT = 1, 2
_WAITING = re.compile(rb"(?i)waiting|retry|trying|not (?:yet|ready|acquired)|attempt")
_COUNTERS = re.compile(
    rb"(?i)[\d-]*[ T]?\d+:\d+:[\d.,]+|\d{9,}[.\d]*|(?:attempt|retry) #?\d+"
    rb"|[\d.]+ ?(?:m?s|secs?|seconds)\b"
)
_POLLED_LOCK_COMMANDS = (6, 37)  # F_SETLK, F_OFD_SETLK
_SLEEPS = ("nanosleep", "clock_nanosleep", "select", "pselect6", "epoll_wait")

Fact = tuple[str, str | None]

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


def _digest(data: bytes) -> str:
    """A checksum in place of what a job sends or prints, which may be secret."""
    return str(zlib.crc32(data))


def _path_facts(tid: int, memory: Memory, name: str, arguments: list[int]) -> list[Fact]:
    if not (path := named_path(tid, memory, name, arguments)):
        return []
    changed = ("changed", _digest(path.encode()))
    opens_new = name.startswith("open") and arguments[PATH_POSITION[name] + 1] & os.O_CREAT
    if opens_new or name in CREATIONS:
        return [("path", path), ("created", path), changed]
    return [changed] if name in CHANGES else [("path", path)]


def _transfer_facts(tid: int, memory: Memory, name: str, arguments: list[int]) -> list[Fact]:
    target = procfs.link(f"/proc/{tid}/fd/{arguments[0]}") or ""
    if name in ("recvfrom", "recvmsg", "read"):
        return [("received" if target.startswith("socket:") else "read", target)]
    data = b"" if name == "sendmsg" else memory.read(arguments[1], min(arguments[2], 1024))
    if target.startswith("socket:"):
        return [("sent", _digest(data))]
    if _WAITING.search(data):
        return [("waiting", _digest(_COUNTERS.sub(b"", data)))]
    return [("write", target)] if data.strip() else []


def _facts(tid: int, memory: Memory, name: str, arguments: list[int]) -> list[Fact]:
    if name in PATH_POSITION:
        return _path_facts(tid, memory, name, arguments)
    if name in ("sendto", "recvfrom", "sendmsg", "recvmsg", "read", "write"):
        return _transfer_facts(tid, memory, name, arguments)
    if name == "flock" or (name == "fcntl" and arguments[1] in _POLLED_LOCK_COMMANDS):
        return [("lock", procfs.link(f"/proc/{tid}/fd/{arguments[0]}"))]
    if name in ("wait4", "waitid"):
        return [("child", str(ctypes.c_int32(arguments[name == "waitid"]).value))]
    if name == "connect":
        return [("address", _address(memory.read(arguments[1], min(arguments[2], 110))))]
    # What is flushed from a mapping cannot be seen, so it is taken for new.
    return [("changed", _digest(os.urandom(4)))] if name == "msync" else []


def _trace(tid: int, memory: Memory) -> None:
    info = ctypes.create_string_buffer(88)
    facts: list[Fact] = []
    paths: set[str | None] = set()
    calls = sleeps = 0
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
                name = SYSCALL_NAMES.get(number, "")
                facts = _facts(tid, memory, name, arguments)
                calls, sleeps = calls + 1, sleeps + (name in _SLEEPS)
                # A loop that sleeps after each of its files needs more turns to come round.
                if new := {target for kind, target in facts if kind == "path"} - paths:
                    paths, sleeps = paths | new, 0
            elif info.raw[0] == _EXIT:
                result = struct.unpack_from("q", info.raw, 24)[0]
                for kind, target in facts:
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
