"""Whether processes and their stacks will be readable here, and the remedy where not."""

import ctypes
import errno
import os
import re
from typing import NamedTuple

from hangwatch.errors import HangwatchError
from hangwatch.linux import procfs
from hangwatch.linux.tools import py_spy_path

_CAP_SYS_PTRACE = 19
_CONTAINER_REMEDY = "start the container with --cap-add SYS_PTRACE, or allow ptrace in seccomp"


class Obstacle(NamedTuple):
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem}; to fix it, {self.remedy}"


def yama_obstacle(scope: str, is_privileged: bool) -> Obstacle | None:
    """`scope` is the content of /proc/sys/kernel/yama/ptrace_scope."""
    if scope == "3":
        return Obstacle(
            "Yama forbids all tracing (ptrace_scope is 3)",
            "set kernel.yama.ptrace_scope=0 in /etc/sysctl.d and reboot",
        )
    if scope not in ("1", "2") or is_privileged:
        return None
    allowed = (
        " except of processes that load hangwatch or its pytest plugin" if scope == "1" else ""
    )
    return Obstacle(
        f"Yama forbids tracing (ptrace_scope is {scope}){allowed}",
        "run `sudo sysctl kernel.yama.ptrace_scope=0`, or run hangwatch as root",
    )


def require_own_proc() -> None:
    """A pid that is read in another namespace's /proc names a stranger when it is signalled."""
    status = procfs.read("/proc/self/status")
    if not status or re.search(rb"^NSpid:\s+\d+\t\d", status, re.MULTILINE):
        raise HangwatchError(
            "/proc does not show this PID namespace; mount its own, as `unshare --mount-proc` does"
        )


def may_trace_anything() -> bool:
    capabilities = procfs.number(procfs.read("/proc/self/status"), b"CapEff", base=16)
    return bool(capabilities >> _CAP_SYS_PTRACE & 1)


def _reading_memory_is_filtered() -> bool:
    """py-spy reads with process_vm_readv, which needs no permission for our own pid."""
    libc = ctypes.CDLL(None, use_errno=True)
    failed = libc.process_vm_readv(os.getpid(), None, 0, None, 0, 0) != 0
    return failed and ctypes.get_errno() in (errno.EPERM, errno.ENOSYS, errno.EACCES)


def stack_obstacle(pid: int | None = None) -> Obstacle | None:
    """What is known without starting py-spy; about `pid` too, if it is given."""
    if py_spy_path() is None:
        return Obstacle(
            "py-spy is not installed beside hangwatch",
            "run `pip install py-spy` in hangwatch's environment",
        )
    scope = procfs.decode(procfs.read("/proc/sys/kernel/yama/ptrace_scope")).strip()
    if obstacle := yama_obstacle(scope, may_trace_anything()):
        return obstacle
    if _reading_memory_is_filtered():
        return Obstacle("a system-call filter forbids reading other processes", _CONTAINER_REMEDY)
    try:
        if pid is not None:
            os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        remedy = "run hangwatch as root or with CAP_SYS_PTRACE (in Docker, --cap-add SYS_PTRACE)"
        return Obstacle(f"the memory of pid {pid} may not be read", remedy)
    except OSError:
        pass
    return None


def tracing_remedy() -> str:
    obstacle = stack_obstacle()
    return obstacle.remedy if obstacle else _CONTAINER_REMEDY
