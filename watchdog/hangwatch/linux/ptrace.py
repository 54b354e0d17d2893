"""Stops one thread of a job, in such a way that none of its system calls fails for it.

The kernel frees a traced thread when the thread that traces it ends, however that happens. So
each use of a `Tracee` runs in a process or thread of its own: see `tracing`.
"""

import ctypes
import errno
import os
import signal
import struct
import sys
import time
from collections.abc import Callable, Sequence

from hangwatch.linux import sleeps
from hangwatch.linux.registers import IS_ARM, REGISTERS, RESULT, system_call

AT_A_CALL = signal.SIGTRAP | 0x80

_POKE_REGISTER, _DETACH, _SYSCALL = 6, 17, 24
_GET_SIGNAL, _GET_REGISTER_SET, _SEIZE, _INTERRUPT = 0x4202, 0x4204, 0x4206, 0x4207
_GENERAL_REGISTERS = _MARK_CALLS = 1
_WAIT_ALL, _EVENT_STOP = 0x40000000, 128
# The kernel's own result for "start this call again, unless a signal's handler runs first".
_RESTART_UNLESS_HANDLED = -514
_FIRST_NAP, _LONGEST_NAP = 20e-6, 2e-3

Write = Callable[[bytes], object]
# It is given its arguments, and the monotonic time by which it must return.
Program = Callable[[Sequence[str], float, Write], None]

_request = ctypes.CDLL(None).ptrace
_request.argtypes = [ctypes.c_long] * 2 + [ctypes.c_void_p] * 2


class Tracee:
    """`manner` is a `model.Manner`."""

    def __init__(self, tid: int, manner: str, deadline: float) -> None:
        self.tid, self._manner, self.deadline = tid, manner, deadline

    def may_be_stopped(self) -> bool:
        """Where the kernel does not show its call, whoever asked for the stop has judged that."""
        try:
            sleep = sleeps.read_sleep(f"/proc/{self.tid}")
        except LookupError:
            return True
        if sleep is None or sleep.call is None or sleeps.is_resumed(self.tid, sleep.call):
            return True
        is_retried = self._manner == "as-it-retries" and sleep.call.name in sleeps.MAY_FAIL
        is_allowed = is_retried or self._manner == "anywhere"
        return is_allowed and not sleeps.may_be_cut_short(sleep.call)

    def stop(self) -> int | None:
        """As `next_stop`, and None too if it may not be traced."""
        if _request(_SEIZE, self.tid, None, _MARK_CALLS) != 0:
            return None
        _request(_INTERRUPT, self.tid, None, None)
        return self.next_stop()

    def next_stop(self) -> int | None:
        """Its signal, with any event in the next byte. None if it has ended, or at the deadline."""
        # WNOWAIT leaves a signal with the kernel, which delivers it even if we die here.
        options, nap = os.WEXITED | os.WSTOPPED | os.WNOWAIT | os.WNOHANG | _WAIT_ALL, _FIRST_NAP
        try:
            while os.waitid(os.P_PID, self.tid, options) is None:
                if time.monotonic() > self.deadline:
                    return None
                time.sleep(nap := min(nap * 1.5, _LONGEST_NAP))
        except ChildProcessError:
            return None
        # gVisor's waitid garbles the reason for a stop. This fails unless it is one.
        if _request(_GET_SIGNAL, self.tid, None, info := ctypes.create_string_buffer(128)) != 0:
            return None
        number, _, code = struct.unpack_from("3i", info)
        if code == AT_A_CALL:
            return AT_A_CALL
        self._undo_interruption()
        return int(code if code >> 8 == _EVENT_STOP else number)

    def registers(self) -> bytes | None:
        found = ctypes.create_string_buffer(REGISTERS.size)
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(found), REGISTERS.size)
        has_failed = _request(_GET_REGISTER_SET, self.tid, _GENERAL_REGISTERS, vector) != 0
        # A 32-bit program has fewer.
        return None if has_failed or vector[1] < struct.calcsize("27Q") else found.raw

    def _undo_interruption(self) -> None:
        """Have the kernel repeat a call that was begun just before the stop, and failed for it.

        A signal that the job ignores fails it too, while it is traced. An event loop is left to
        try again by itself, since only it knows how much of its timeout is left.
        """
        call = system_call(registers) if (registers := self.registers()) and not IS_ARM else None
        if call is None or call.result != -errno.EINTR or call.name not in sleeps.MAY_FAIL:
            return
        if not (self._manner == "as-it-retries" and call.name in sleeps.EPOLLS):
            _request(_POKE_REGISTER, self.tid, RESULT * 8, _RESTART_UNLESS_HANDLED)

    def run_to_next_call(self, status: int) -> int | None:
        """From the stop with this status, to the start or the end of a system call, or a signal."""
        _request(_SYSCALL, self.tid, None, _signal_in(status))
        return self.next_stop()

    def release(self, status: int) -> None:
        _request(_DETACH, self.tid, None, _signal_in(status))


def _signal_in(status: int) -> int:
    """The one that the thread was about to get."""
    return 0 if status >> 8 or status == AT_A_CALL else status


def is_suspension(status: int) -> bool:
    """Whether somebody has stopped the job. Leaving it then keeps it stopped."""
    return bool(status >> 8) and status & 0xFF != signal.SIGTRAP


def run_as_a_process(program: Program) -> None:
    """The first argument is how many seconds it has."""
    seconds, output = float(sys.argv[1]), open(sys.stdout.fileno(), "wb", buffering=0)  # noqa: SIM115
    # A read of the job's memory can block for as long as its driver does.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.setitimer(signal.ITIMER_REAL, seconds + 0.5)
    program(sys.argv[2:], time.monotonic() + seconds, output.write)
