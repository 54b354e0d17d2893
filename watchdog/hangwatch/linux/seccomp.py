"""Whether a seccomp filter refuses a system call to us, and so to the tools that we start."""

import contextlib
import ctypes
import errno
import functools
import os
import warnings
from typing import Literal

from hangwatch.linux import procfs

Call = Literal["ptrace", "process_vm_readv"]

_PR_SET_DUMPABLE, _PTRACE_CONT = 4, 7
# Each asks about pid 0, which no process has.
_ARGUMENTS = {"ptrace": (_PTRACE_CONT, 0, 0, 0), "process_vm_readv": (0,) * 6}


def _reaches_the_kernel(call: Call) -> bool:
    libc = ctypes.CDLL(None, use_errno=True)
    result = getattr(libc, call)(*map(ctypes.c_long, _ARGUMENTS[call]))
    return result == 0 or ctypes.get_errno() == errno.ESRCH


@functools.cache
def is_filtered(call: Call) -> bool:
    """A child tries it, since a filter may kill the caller, as systemd's do.

    Ask before a job is watched, or that child may be seen as one of the job's processes.
    """
    if not procfs.number(procfs.read("/proc/self/status"), b"Seccomp"):
        return False
    answers, answer = os.pipe()
    with open(answers, "rb") as reader:
        try:
            # Python warns of a fork beside threads, but this child takes none of their locks.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                child = os.fork()
            if child == 0:
                try:
                    # If the filter kills it, no core is left in the job's folder.
                    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, *[ctypes.c_ulong(0)] * 4)
                    os.write(answer, b"y" * _reaches_the_kernel(call))
                finally:
                    os._exit(0)
        except OSError:
            return False
        finally:
            os.close(answer)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child, 0)
        return not reader.read(1)
