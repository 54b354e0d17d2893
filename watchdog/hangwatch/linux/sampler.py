"""A program that stops threads for an instant, several times: `sampler TID...`.

For each stop it writes a `HEADER`, the thread's registers and the top of its stack. Like the
tracer, it is a process of its own so that the kernel frees the threads however it ends.

A stop fails some system calls, such as epoll_wait, with EINTR. A thread that sleeps in one of those
is copied as it lies, with only the two registers that /proc gives.
"""

import ctypes
import os
import struct
import sys
import time

from hangwatch.linux import procfs, ptrace
from hangwatch.linux.memory import Memory
from hangwatch.linux.syscall_numbers import SYSCALL_NAMES

MAX_THREADS = 64
MAX_SECONDS = 3.0
STACK_BYTES = 64 << 10
REGISTERS = struct.Struct("34Q")
# The thread, how many bytes of its stack follow the registers, and whether it was stopped.
HEADER = struct.Struct("iI?")
# Where the kernel puts the registers that DWARF numbers 0, 1, 2..., and the last two's numbers.
_X86_64 = (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16), 7, 16
_ARM64 = tuple(range(33)), 31, 32
_IS_ARM = os.uname().machine == "aarch64"
DWARF_ORDER, STACK_POINTER, PROGRAM_COUNTER = _ARM64 if _IS_ARM else _X86_64
# The registers that a call must leave as they were.
PRESERVED = tuple(range(19, 30)) if _IS_ARM else (3, 6, 12, 13, 14, 15)
_RESUMED_AFTER_A_STOP = {
    "futex", "nanosleep", "clock_nanosleep", "poll", "ppoll", "select", "pselect6", "wait4",
    "waitid", "pause", "rt_sigsuspend", "restart_syscall",
}  # fmt: skip
_GENERAL_REGISTERS = 1
# Uneven, so that the stops do not keep time with a loop.
_GAPS = (0.0, 0.011, 0.023, 0.037, 0.017, 0.029)


def _with_stack(tid: int, registers: bytes, *, is_stopped: bool) -> bytes:
    with Memory(tid) as memory:
        stack = memory.read(REGISTERS.unpack(registers)[DWARF_ORDER[STACK_POINTER]], STACK_BYTES)
    return HEADER.pack(tid, len(stack), is_stopped) + registers + stack


def _copy(tid: int) -> bytes:
    registers = ctypes.create_string_buffer(REGISTERS.size)
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(registers), REGISTERS.size)
    if ptrace.request(ptrace.GET_REGISTER_SET, tid, _GENERAL_REGISTERS, vector) != 0:
        return b""
    return _with_stack(tid, registers.raw, is_stopped=True)


def _stopped(tid: int) -> bytes:
    if ptrace.request(ptrace.SEIZE, tid, None, None) != 0:
        return b""
    ptrace.request(ptrace.INTERRUPT, tid, None, None)
    if (status := ptrace.next_stop(tid)) is None:
        return b""
    copy = _copy(tid)
    ptrace.request(ptrace.DETACH, tid, None, 0 if status >> 8 else status)
    return copy


def _system_call(tid: int) -> list[bytes]:
    """Its number first, and the stack pointer and program counter last. One word if it runs."""
    return procfs.read(f"/proc/{tid}/syscall").split()


def _sample(tid: int) -> bytes:
    if not (call := _system_call(tid)):
        return b""
    if len(call) == 1 or SYSCALL_NAMES.get(int(call[0])) in _RESUMED_AFTER_A_STOP:
        return _stopped(tid)
    values = [0] * (REGISTERS.size // 8)
    for number, word in zip((STACK_POINTER, PROGRAM_COUNTER), call[-2:], strict=True):
        values[DWARF_ORDER[number]] = int(word, 16)
    copy = _with_stack(tid, REGISTERS.pack(*values), is_stopped=False)
    return copy if _system_call(tid) == call else b""


def main() -> None:
    ptrace.exit_after(MAX_SECONDS)
    for gap in _GAPS:
        time.sleep(gap)
        for tid in sys.argv[1:]:
            sys.stdout.buffer.write(_sample(int(tid)))
            sys.stdout.buffer.flush()
