"""A thread's general registers as the kernel lays them out, on x86-64 and arm64."""

import errno
import os
import struct
from typing import NamedTuple

from hangwatch.linux.syscall_numbers import SYSCALL_NAMES

IS_ARM = os.uname().machine == "aarch64"
REGISTERS = struct.Struct("34Q")
# Where the kernel puts the registers that DWARF numbers 0, 1, 2..., and the last two's numbers.
_X86_64 = (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16), 7, 16
_ARM64 = tuple(range(33)), 31, 32
DWARF_ORDER, STACK_POINTER, PROGRAM_COUNTER = _ARM64 if IS_ARM else _X86_64
# The registers that a call must leave as they were.
PRESERVED = tuple(range(19, 30)) if IS_ARM else (3, 6, 12, 13, 14, 15)
# Where it puts a system call's number, arguments and result.
_NUMBER, _ARGUMENTS, RESULT = (8, tuple(range(6)), 0) if IS_ARM else (15, (14, 13, 12, 7, 9, 8), 10)


class SystemCall(NamedTuple):
    """`name` is empty for one that we do not decode. `result` is known only once it has ended."""

    name: str
    arguments: tuple[int, ...]
    result: int = 0

    @property
    def is_unfinished(self) -> bool:
        """Whether a stop took the thread out of it. The kernel's codes for a restart say so."""
        return IS_ARM or self.result == -errno.EINTR or -516 <= self.result <= -512


def system_call(registers: bytes) -> SystemCall | None:
    """The call that a stopped thread is in, or was taken out of."""
    values = struct.unpack("34q", registers)
    if values[_NUMBER] < 0:
        return None
    arguments = tuple(values[at] % (1 << 64) for at in _ARGUMENTS)
    return SystemCall(SYSCALL_NAMES.get(values[_NUMBER], ""), arguments, values[RESULT])


def by_dwarf_number(registers: bytes) -> dict[int, int]:
    values = REGISTERS.unpack(registers)
    return {number: values[at] for number, at in enumerate(DWARF_ORDER)}
