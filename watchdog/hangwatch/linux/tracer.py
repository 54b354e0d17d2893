"""Traces one thread's system calls for a moment: `tracer SECONDS TID MANNER`.

A polled path or port is in no open descriptor, so nothing else shows it. It writes one line of
JSON for each fact: its kind, what it was aimed at and its result.
"""

import ctypes
import json
import os
import socket
import sys
import time
import zlib
from collections.abc import Iterator, Sequence

from hangwatch.linux import procfs, ptrace
from hangwatch.linux.file_calls import CHANGES, CREATIONS, PATH_POSITION, named_path
from hangwatch.linux.memory import Memory
from hangwatch.linux.registers import SystemCall
from hangwatch.sameness import without_numbers, without_times

MAX_CALLS = 400
MAX_SLEEPS = 4
# How long it goes on once it has seen a turn, or the last path that it had not seen before.
LINGER_SECONDS = 0.6
_RETRY_SECONDS = 0.002
_MAX_BYTES = 4096
_MAX_LINES_MOVED = 64
_MAX_LINES = 4
_LONGEST_DATE = 40
_OUTPUTS = {1: "stdout", 2: "stderr"}
_POLLED_LOCK_COMMANDS = (6, 37)  # F_SETLK, F_OFD_SETLK
_SLEEPS = ("nanosleep", "clock_nanosleep", "select", "pselect6")

_READS, _WRITES = ("read", "recvfrom", "recvmsg"), ("write", "writev", "sendto", "sendmsg")

Fact = tuple[str, str | None]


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


def _path_facts(tid: int, memory: Memory, name: str, arguments: Sequence[int]) -> list[Fact]:
    if not (path := named_path(tid, memory, name, arguments)):
        return []
    changed = ("changed", _digest(path.encode()))
    opens_new = name.startswith("open") and arguments[PATH_POSITION[name] + 1] & os.O_CREAT
    if opens_new or name in CREATIONS:
        return [("path", path), ("created", path), changed]
    return [changed] if name in CHANGES else [("path", path)]


def _data(memory: Memory, name: str, arguments: Sequence[int], size: int) -> bytes:
    """The start of what a call has moved."""
    address = arguments[1]
    if name.endswith("msg"):
        address = memory.word(address + 16)
    if name.endswith(("msg", "v")):
        address, length = memory.unpack("QQ", address) or (0, 0)
        size = min(size, length)
    return memory.read(address, min(size, _MAX_BYTES))


def _digests(data: bytes) -> str:
    """One for each line, since a stream may come in other pieces each time."""
    return " ".join(map(_digest, data.splitlines()[:_MAX_LINES_MOVED]))


def _written_facts(data: bytes, size: int, output: str | None) -> list[Fact]:
    lines = data.splitlines(keepends=True)
    # A full buffer begins and ends in the middle of a line.
    lines = lines[1:-1] if size > len(data) and len(lines) > 2 else lines
    if output:
        text = procfs.decode(b"".join(lines[-2 * _MAX_LINES :]))
        return [(output, text + "…\n" * (size > len(data) and not text.endswith("\n")))]
    kept = [line.rstrip() for line in lines if line.strip()][-_MAX_LINES:]
    return [
        ("logged", f"{_digest(without_times(line))} {_digest(without_numbers(line))}")
        for line in kept
    ]


def _tells_the_time(answer: bytes) -> bool:
    """As `$(date)` does for a line of a script's log."""
    return len(answer) <= _LONGEST_DATE and without_times(answer) != answer


def _transfer_facts(
    tid: int, memory: Memory, name: str, arguments: Sequence[int], size: int
) -> list[Fact]:
    target = procfs.link(f"/proc/{tid}/fd/{arguments[0]}") or ""
    data = _data(memory, name, arguments, size) if size > 0 else b""
    output = _OUTPUTS.get(arguments[0]) if name in _WRITES else None
    if target.startswith("socket:") and not output:
        if name in _READS:
            return [("received", _digests(without_times(data)))] if data else []
        # A request's own number makes it no new one.
        return [("sent", _digest(without_numbers(data)))]
    if name in _READS and target.startswith("pipe:"):
        is_an_answer = data and not _tells_the_time(data)
        return [("piped", _digest(without_times(data)))] if is_an_answer else []
    if name in _READS:
        return [("read" if target.startswith("/") else "woke", target)]
    if output or target.startswith("/"):
        return _written_facts(data, size, output) or [("woke", target)]
    return [("woke", target)]


def _results(
    tid: int, memory: Memory, name: str, arguments: Sequence[int], result: int
) -> list[Fact]:
    """What shows only once the call has returned."""
    if name in _READS or name in _WRITES:
        return _transfer_facts(tid, memory, name, arguments, result)
    if name.startswith("accept") and result >= 0:
        return [("accepted", "")]
    if name == "wait4" and result > 0 and any(memory.unpack("i", arguments[1]) or ()):
        return [("failed", "")]
    return []


def _facts(tid: int, memory: Memory, name: str, arguments: Sequence[int]) -> list[Fact]:
    if name in PATH_POSITION:
        return _path_facts(tid, memory, name, arguments)
    if name == "flock" or (name == "fcntl" and arguments[1] in _POLLED_LOCK_COMMANDS):
        return [("lock", procfs.link(f"/proc/{tid}/fd/{arguments[0]}"))]
    if name in ("wait4", "waitid"):
        return [("child", str(ctypes.c_int32(arguments[name == "waitid"]).value))]
    if name == "connect":
        return [("address", _address(memory.read(arguments[1], min(arguments[2], 110))))]
    # What is flushed from a mapping cannot be seen, so it is taken for new.
    return [("changed", _digest(os.urandom(4)))] if name == "msync" else []


def _ends_a_turn(name: str, arguments: Sequence[int], has_seen_one: bool) -> bool:
    """An event loop also asks between any two callbacks, and its timers tick between requests."""
    if name == "epoll_wait":
        return has_seen_one and arguments[3] & 0xFFFFFFFF != 0
    return name in _SLEEPS


def _linger(tracee: ptrace.Tracee, deadline: float) -> None:
    tracee.deadline = min(deadline, time.monotonic() + LINGER_SECONDS)


def _calls(tracee: ptrace.Tracee) -> Iterator[tuple[SystemCall, bool]]:
    """Each call as it begins, and again as it ends, with True. The thread waits meanwhile."""
    while not tracee.may_be_stopped():
        if time.monotonic() > tracee.deadline:
            return
        time.sleep(_RETRY_SECONDS)
    is_stopped = tracee.stop()
    while is_stopped and not tracee.is_suspended and time.monotonic() < tracee.deadline:
        if tracee.status == ptrace.AT_A_CALL and tracee.call:
            yield tracee.call, not tracee.is_in_a_call
        is_stopped = tracee.run_to_next_stop()


def _trace(tracee: ptrace.Tracee, memory: Memory, write: ptrace.Write) -> None:
    tid, deadline = tracee.tid, tracee.deadline
    facts: list[Fact] = []
    paths: set[str | None] = set()
    calls = sleeps = 0
    has_seen_a_turn = False
    for (name, arguments, result), has_ended in _calls(tracee):
        if has_ended:
            # What an event has woken it for is still to come.
            sleeps -= result > 0 and _ends_a_turn(name, arguments, has_seen_a_turn)
            for kind, target in facts + _results(tid, memory, name, arguments, result):
                write(json.dumps([kind, target, result]).encode() + b"\n")
                # A shell's turn comes only after the wait for its `sleep`.
                if not has_seen_a_turn and kind != "child":
                    has_seen_a_turn = True
                    _linger(tracee, deadline)
            continue
        facts = _facts(tid, memory, name, arguments)
        calls, sleeps = calls + 1, sleeps + _ends_a_turn(name, arguments, has_seen_a_turn)
        # A loop that sleeps after each of its files needs more turns to come round.
        if new := {target for kind, target in facts if kind == "path"} - paths:
            paths, sleeps = paths | new, 0
            _linger(tracee, deadline)
        if calls >= MAX_CALLS or sleeps >= MAX_SLEEPS:
            return


def trace(arguments: Sequence[str], deadline: float, write: ptrace.Write) -> None:
    tracee = ptrace.Tracee(int(arguments[0]), arguments[1], deadline)
    try:
        with Memory(tracee.tid) as memory:
            _trace(tracee, memory, write)
    finally:
        tracee.release()


def main() -> None:
    ptrace.run_as_a_process(trace)
