"""Whether processes and their stacks will be readable here; where not, the loss and the remedy."""

import os
import re
from typing import NamedTuple

from hangwatch.errors import HangwatchError
from hangwatch.linux import place, procfs
from hangwatch.linux.place import Place
from hangwatch.linux.seccomp import Call, is_filtered
from hangwatch.linux.sleeps import shows_calls
from hangwatch.linux.tools import py_spy_path
from hangwatch.linux.tracing import is_capable

_YAMA_MODES = {
    1: "opens a process only to its ancestors",
    2: "opens a process only to those with CAP_SYS_PTRACE",
    3: "forbids all tracing",
}

NO_STACKS = "stacks will not be readable, so causes and culprits will be vaguer"
NO_OLD_PYTHONS = "stacks of a Python outside 3.9 to 3.14 will not be readable"


class Obstacle(NamedTuple):
    problem: str
    remedy: str
    loss: str = NO_STACKS

    def __str__(self) -> str:
        return f"{self.loss}: {self.problem}; to fix it, {self.remedy}"


def require_own_proc() -> None:
    """A pid that is read in another namespace's /proc names a stranger when it is signalled."""
    status = procfs.read("/proc/self/status")
    is_nested = re.search(rb"^NSpid:\s+\d+\t\d", status, re.MULTILINE)
    if is_nested or procfs.number(status, b"Tgid") != os.getpid():
        raise HangwatchError(
            "/proc does not show this PID namespace; mount its own, as `unshare --mount-proc` does"
        )


def yama_obstacle(
    scope: int, where: Place, *, is_capable: bool, is_ancestor: bool
) -> Obstacle | None:
    """`scope` is Yama's mode. `is_ancestor` is whether the reader is one of its target's."""
    needed = int(is_ancestor)
    if scope <= needed or (is_capable and scope < 3):
        return None
    problem = f"Yama {_YAMA_MODES[min(scope, 3)]} (ptrace_scope is {scope})"
    return Obstacle(problem, where.to_pass_yama(scope, 1 if is_capable else needed))


def yama_obstacle_here(*, is_ancestor: bool) -> Obstacle | None:
    if not (scope := int(procfs.read(place.YAMA_SCOPE) or 0)):
        return None
    return yama_obstacle(scope, place.here(), is_capable=is_capable(), is_ancestor=is_ancestor)


def filter_obstacle(call: Call, loss: str) -> Obstacle | None:
    if not is_filtered(call):
        return None
    return Obstacle(f"a seccomp filter forbids {call}", place.here().to_allow_call(call), loss)


def unexplained_obstacle(problem: str, loss: str = NO_STACKS) -> Obstacle:
    """For a refusal that is neither Yama's nor seccomp's."""
    return Obstacle(problem, place.here().to_pass_security_module(), loss)


def no_tracing() -> str:
    """What is lost where memory can be read, and no thread can be stopped."""
    loss = "a spinning thread's native stack, and what a loop polls and prints, will be unknown"
    return loss if shows_calls() else f"{loss}, as will the call that a thread sleeps in"


def missing_py_spy() -> Obstacle | None:
    if py_spy_path():
        return None
    remedy = "run `pip install py-spy` in hangwatch's environment"
    return Obstacle("py-spy is not installed beside hangwatch", remedy, NO_OLD_PYTHONS)


def is_memory_closed(pid: int) -> bool:
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _is_memory_ours(pid: int) -> bool:
    """That of a process which is not dumpable is root's."""
    try:
        return os.stat(f"/proc/{pid}/mem").st_uid == os.geteuid()
    except OSError:
        return False


def _reading_obstacle(pid: int | None, is_ancestor: bool) -> Obstacle | None:
    yama = yama_obstacle_here(is_ancestor=is_ancestor)
    if yama and not is_ancestor and yama_obstacle_here(is_ancestor=True) is None:
        yama = yama._replace(remedy=f"start the job with `hangwatch run`, or {yama.remedy}")
    if pid is None or not is_memory_closed(pid):
        return yama
    problem = f"the memory of pid {pid} may not be read"
    if is_capable():
        return yama or unexplained_obstacle(problem)
    # No setting of Yama's opens another user's process, or one that is not dumpable.
    if yama and _is_memory_ours(pid):
        return yama
    return Obstacle(problem, place.here().to_gain_capability())


def stack_obstacle(pid: int | None = None, *, is_ancestor: bool = False) -> Obstacle | None:
    """The worst that is known before a job is watched; about its root `pid` too, if given."""
    is_ancestor = is_ancestor or (pid is not None and os.getpid() in procfs.ancestors(pid))
    return (
        _reading_obstacle(pid, is_ancestor)
        or filter_obstacle("ptrace", no_tracing())
        or missing_py_spy()
    )
