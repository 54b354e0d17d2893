"""Copies threads' registers and the tops of their stacks: `sampler SECONDS ROUNDS TID:MANNER...`.

Each copy is a `HEADER`, the registers and the stack. A thread is stopped for an instant, unless it
sleeps in a call that a stop would fail. That one is copied as it lies, with only the two
registers that /proc gives.
"""

import io
import struct
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hangwatch.linux import ptrace, registers, sleeps
from hangwatch.linux.memory import Memory
from hangwatch.linux.registers import DWARF_ORDER, PROGRAM_COUNTER, REGISTERS, STACK_POINTER

MAX_THREADS = 64
STACK_BYTES = 64 << 10
# The thread, how many bytes of its stack follow the registers, and whether it was stopped.
_HEADER = struct.Struct("iI?")
# Uneven, so that the stops do not keep time with a loop.
_GAPS = (0.0, 0.011, 0.023, 0.037, 0.017, 0.029)
MAX_ROUNDS = len(_GAPS)
# One that is in a disk's or a driver's hands does not stop, and must not hold up the others.
_STOPPING_SECONDS = 1.0


class Copy(NamedTuple):
    """`registers` are by DWARF's numbers. `call` is the system call that the stop interrupted."""

    tid: int
    registers: dict[int, int]
    stack: bytes
    call: registers.SystemCall | None = None


def _packed(tid: int, values: bytes, *, is_stopped: bool) -> bytes:
    with Memory(tid) as memory:
        stack = memory.read(registers.by_dwarf_number(values)[STACK_POINTER], STACK_BYTES)
    return _HEADER.pack(tid, len(stack), is_stopped) + values + stack


def unpacked(output: bytes) -> Iterator[Copy]:
    stream, fixed = io.BytesIO(output), _HEADER.size + REGISTERS.size
    while len(head := stream.read(fixed)) == fixed:
        tid, size, was_stopped = _HEADER.unpack_from(head)
        known = registers.by_dwarf_number(values := head[_HEADER.size :])
        if was_stopped:
            yield Copy(tid, known, stream.read(size), registers.system_call(values))
        else:
            known = {number: known[number] for number in (STACK_POINTER, PROGRAM_COUNTER)}
            yield Copy(tid, known, stream.read(size))


def as_it_lies(tid: int) -> bytes:
    """Nothing if it runs, or if /proc does not say where it sleeps."""
    try:
        if (sleep := sleeps.read_sleep(f"/proc/{tid}")) is None:
            return b""
        values = [0] * (REGISTERS.size // 8)
        values[DWARF_ORDER[STACK_POINTER]] = sleep.stack_pointer
        values[DWARF_ORDER[PROGRAM_COUNTER]] = sleep.program_counter
        copy = _packed(tid, REGISTERS.pack(*values), is_stopped=False)
        return copy if sleeps.read_sleep(f"/proc/{tid}") == sleep else b""
    except LookupError:
        return b""


def _copy(tracee: ptrace.Tracee) -> bytes:
    if not tracee.may_be_stopped() or not tracee.stop():
        return as_it_lies(tracee.tid)
    values = tracee.registers()
    copy = _packed(tracee.tid, values, is_stopped=True) if values else b""
    tracee.release()
    return copy


def sample(arguments: Sequence[str], deadline: float, write: ptrace.Write) -> None:
    for gap in _GAPS[: int(arguments[0])]:
        time.sleep(gap)
        for tid, _, manner in (argument.partition(":") for argument in arguments[1:]):
            if (now := time.monotonic()) < deadline:
                write(
                    _copy(ptrace.Tracee(int(tid), manner, min(now + _STOPPING_SECONDS, deadline)))
                )


def main() -> None:
    ptrace.run_as_a_process(sample)
