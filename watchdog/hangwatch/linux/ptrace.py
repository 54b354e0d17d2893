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
from hangwatch.linux.registers import IS_ARM, REGISTERS, RESULT, SystemCall, system_call

AT_A_CALL = signal.SIGTRAP | 0x80

_POKE_REGISTER, _DETACH, _SYSCALL = 6, 17, 24
_GET_SIGNAL, _GET_REGISTER_SET, _SEIZE, _INTERRUPT = 0x4202, 0x4204, 0x4206, 0x4207
_GENERAL_REGISTERS = _MARK_CALLS = 1
_WAIT_ALL, _EVENT_STOP = 0x40000000, 128
# The kernel's own result for "start this call again, unless a signal's handler runs first".
_RESTART_UNLESS_HANDLED = -514
_FIRST_NAP, _LONGEST_NAP = 20e-6, 2e-3
_LEAVING_SECONDS, _WRITING_SECONDS = 0.05, 0.03
# A call that an interruption has failed can be mended only in the stop that follows.
_STOPPING_SECONDS = 0.5
_MAX_INTERRUPTIONS = 3
_NO_CALL = SystemCall("", (0,) * 6)
# Code that tries these again gives them what is left of their timeout.
_TIMED_BY_THEIR_CALLER = sleeps.EPOLLS | {"rt_sigtimedwait"}

Write = Callable[[bytes], object]
# It is given its arguments, and the monotonic time by which it must return.
Program = Callable[[Sequence[str], float, Write], None]

_request = ctypes.CDLL(None).ptrace
_request.argtypes = [ctypes.c_long] * 2 + [ctypes.c_void_p] * 2


class Tracee:
    """`manner` is a `model.Manner`. `status` is the signal of the stop that the thread is in, with
    any event in the next byte. It `is_in_a_call` between the two stops of its `call`."""

    def __init__(self, tid: int, manner: str, deadline: float) -> None:
        self.tid, self._manner, self.deadline = tid, manner, deadline
        self.status: int | None = None
        self.is_in_a_call = False
        self.call: SystemCall | None = None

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

    def stop(self) -> bool:
        """False if it may not be traced, has ended, or has not stopped by the deadline."""
        if _request(_SEIZE, self.tid, None, _MARK_CALLS) != 0:
            return False
        return self._interrupt()

    def _interrupt(self) -> bool:
        """Waits beyond the deadline if need be, since a busy machine is slow to stop a thread."""
        _request(_INTERRUPT, self.tid, None, None)
        deadline = self.deadline
        self.deadline = max(deadline, time.monotonic() + _STOPPING_SECONDS)
        has_stopped = self._await_stop() if self.status is None else self.run_to_next_stop()
        self.deadline = deadline
        return has_stopped

    def run_to_next_stop(self) -> bool:
        """That is at the start or the end of a system call, or at a signal."""
        _request(_SYSCALL, self.tid, None, self._pending_signal())
        return self._await_stop()

    def _may_be_cut_short(self) -> bool:
        return self.is_in_a_call and self.call is not None and sleeps.may_be_cut_short(self.call)

    @property
    def is_suspended(self) -> bool:
        """Whether somebody has stopped the job. Leaving it then keeps it stopped."""
        return (status := self.status or 0) >> 8 != 0 and status & 0xFF != signal.SIGTRAP

    def registers(self) -> bytes | None:
        found = ctypes.create_string_buffer(REGISTERS.size)
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(found), REGISTERS.size)
        has_failed = _request(_GET_REGISTER_SET, self.tid, _GENERAL_REGISTERS, vector) != 0
        # A 32-bit program has fewer.
        return None if has_failed or vector[1] < struct.calcsize("27Q") else found.raw

    def release(self) -> None:
        """Never at the start of a call, which the kernel would take for interrupted.

        One that sleeps in a call stays traced, and is freed unharmed when its tracer ends.
        """
        self.deadline = time.monotonic() + _LEAVING_SECONDS
        if self.status is None and not self.is_in_a_call:
            self._interrupt()
        if self.status == AT_A_CALL and self.is_in_a_call:
            self.run_to_next_stop()
        # Older gVisors hold a signal that came during a call's stop until the next interruption.
        may_hold_a_signal = self.call is not None and not sleeps.shows_calls()
        is_needed = may_hold_a_signal or (self.status == AT_A_CALL and self._has_failed_for_us())
        if is_needed and self.status in (None, AT_A_CALL) and not self._may_be_cut_short():
            # A stop at either end of a call uses an interruption up.
            for _ in range(_MAX_INTERRUPTIONS):
                if not self._interrupt() or self.status != AT_A_CALL:
                    break
        if self.status is not None:
            _request(_DETACH, self.tid, None, self._pending_signal())

    def _pending_signal(self) -> int:
        status = self.status or 0
        return 0 if status >> 8 or status == AT_A_CALL else status

    def _await_stop(self) -> bool:
        self.status = None
        # WNOWAIT leaves a signal with the kernel, which delivers it even if we die here.
        options, nap = os.WEXITED | os.WSTOPPED | os.WNOWAIT | os.WNOHANG | _WAIT_ALL, _FIRST_NAP
        deadline = self.deadline
        if self._may_be_cut_short():  # While it is traced, even an ignored signal would do that.
            deadline = min(deadline, time.monotonic() + _WRITING_SECONDS)
        try:
            while os.waitid(os.P_PID, self.tid, options) is None:
                if time.monotonic() > deadline:
                    return False
                time.sleep(nap := min(nap * 1.5, _LONGEST_NAP))
        except ChildProcessError:
            return False
        # gVisor's waitid garbles the reason for a stop. This fails unless it is one.
        if _request(_GET_SIGNAL, self.tid, None, info := ctypes.create_string_buffer(128)) != 0:
            return False
        number, _, code = struct.unpack_from("3i", info)
        self.status = code if code == AT_A_CALL or code >> 8 == _EVENT_STOP else number
        if code == AT_A_CALL:
            self.is_in_a_call = not self.is_in_a_call
            call = (system_call(values) if (values := self.registers()) else None) or _NO_CALL
            # On arm64 the result has replaced the first argument.
            begun = call if self.is_in_a_call or self.call is None else self.call
            self.call = begun._replace(result=call.result)
        elif self._has_failed_for_us():
            _request(_POKE_REGISTER, self.tid, RESULT * 8, _RESTART_UNLESS_HANDLED)
        return True

    def _has_failed_for_us(self) -> bool:
        """Whether its call has ended with EINTR, and the kernel should be told to repeat it.

        A stop does that to a call that was begun just before, and so does a signal that the job
        ignores, while it is traced. An event loop is left to try again by itself, since only it
        knows how much of its timeout is left.
        """
        call = system_call(registers) if (registers := self.registers()) and not IS_ARM else None
        if call is None or call.result != -errno.EINTR or call.name not in sleeps.MAY_FAIL:
            return False
        return not (self._manner == "as-it-retries" and call.name in _TIMED_BY_THEIR_CALLER)


def run_as_a_process(program: Program) -> None:
    """The first argument is how many seconds it has."""
    seconds, output = float(sys.argv[1]), open(sys.stdout.fileno(), "wb", buffering=0)  # noqa: SIM115
    # A read of the job's memory can block for as long as its driver does.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.setitimer(signal.ITIMER_REAL, seconds + 3 * _STOPPING_SECONDS)
    program(sys.argv[2:], time.monotonic() + seconds, output.write)
