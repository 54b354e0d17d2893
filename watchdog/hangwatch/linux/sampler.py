"""A program that stops threads for an instant, several times: `sampler TID...`.

For each stop it writes a `HEADER`, the thread's registers and the top of its stack. Like the
tracer, it is a process of its own so that the kernel frees the threads however it ends.
"""

import ctypes
import os
import signal
import struct
import sys
import time

from hangwatch.linux.memory import Memory

MAX_THREADS = 64
MAX_SECONDS = 3.0
STACK_BYTES = 64 << 10
REGISTERS = struct.Struct("34Q")
# The thread, and how many bytes of its stack follow the registers.
HEADER = struct.Struct("iI")
# Where the kernel puts the registers that DWARF numbers 0, 1, 2..., and the last two's numbers.
_X86_64 = (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16), 7, 16
_ARM64 = tuple(range(33)), 31, 32
DWARF_ORDER, STACK_POINTER, PROGRAM_COUNTER = _ARM64 if os.uname().machine == "aarch64" else _X86_64
_DETACH, _GET_REGISTER_SET, _SEIZE, _INTERRUPT = 17, 0x4204, 0x4206, 0x4207
_GENERAL_REGISTERS, _WAIT_ALL = 1, 0x40000000
# Uneven, so that the stops do not keep time with a loop.
_GAPS = (0.0, 0.011, 0.023, 0.037, 0.017, 0.029)

_libc = ctypes.CDLL(None)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


def _copy(tid: int) -> bytes:
    registers = ctypes.create_string_buffer(REGISTERS.size)
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(registers), REGISTERS.size)
    if _libc.ptrace(_GET_REGISTER_SET, tid, _GENERAL_REGISTERS, vector) != 0:
        return b""
    with Memory(tid) as memory:
        stack = memory.read(REGISTERS.unpack(registers)[DWARF_ORDER[STACK_POINTER]], STACK_BYTES)
    return HEADER.pack(tid, len(stack)) + registers.raw + stack


def _round(tids: list[int]) -> None:
    for tid in tids:
        if _libc.ptrace(_SEIZE, tid, None, None) != 0:
            continue
        _libc.ptrace(_INTERRUPT, tid, None, None)
        # WNOWAIT leaves a signal with the kernel, which delivers it even if we die here.
        event = os.waitid(os.P_PID, tid, os.WEXITED | os.WSTOPPED | os.WNOWAIT | _WAIT_ALL)
        if event and event.si_code == os.CLD_TRAPPED:
            copy = _copy(tid)
            _libc.ptrace(_DETACH, tid, None, 0 if event.si_status >> 8 else event.si_status)
            sys.stdout.buffer.write(copy)
            sys.stdout.buffer.flush()


def main() -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.setitimer(signal.ITIMER_REAL, MAX_SECONDS)
    for gap in _GAPS:
        time.sleep(gap)
        _round([int(tid) for tid in sys.argv[1:]])
