"""What the tracer and the sampler share. Each is a short process that ends itself by an alarm."""

import ctypes
import os
import signal

DETACH, SYSCALL, SEIZE, INTERRUPT = 17, 24, 0x4206, 0x4207
GET_REGISTER_SET, GET_SYSCALL_INFO = 0x4204, 0x420E
_WAIT_ALL = 0x40000000

request = ctypes.CDLL(None).ptrace
request.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


def exit_after(seconds: float) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.setitimer(signal.ITIMER_REAL, seconds)


def next_stop(tid: int) -> int | None:
    """Its signal, with any event in the next byte. None if the thread has ended."""
    # WNOWAIT leaves a signal with the kernel, which delivers it even if we die here.
    event = os.waitid(os.P_PID, tid, os.WEXITED | os.WSTOPPED | os.WNOWAIT | _WAIT_ALL)
    return event.si_status if event and event.si_code == os.CLD_TRAPPED else None
