"""Runs the tracer or the sampler, each time in a process or a thread that ends with it.

A process is the safer, since it goes on and frees the job even if hangwatch is suspended. But
Yama's mode 1 lets only an ancestor trace, and our children are not the job's ancestors.
"""

import contextlib
import functools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from hangwatch.linux import procfs
from hangwatch.linux.reserve import reserve
from hangwatch.linux.seccomp import is_filtered
from hangwatch.linux.tools import own_tool, run_tool

if TYPE_CHECKING:
    from hangwatch.linux.ptrace import Program

_CAP_SYS_PTRACE = 19
_START_SECONDS = 5.0


class OwnTracers:
    """Keeps a wait for our children apart from our threads' tracing of them.

    That wait would take a traced child's stops for its own, with the signals in them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._count = 0

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with self._lock:
            self._count += 1
        try:
            yield
        finally:
            with self._lock:
                self._count -= 1
            os.kill(os.getpid(), signal.SIGCHLD)

    def unless_tracing(self, wait: Callable[[], bool]) -> bool:
        """False if it is put off. A SIGCHLD comes when it may be tried again."""
        with self._lock:
            return not self._count and wait()


own_tracers = OwnTracers()


@functools.cache
def is_capable() -> bool:
    capabilities = procfs.number(procfs.read("/proc/self/status"), b"CapEff", base=16)
    return bool(capabilities >> _CAP_SYS_PTRACE & 1)


def _takes_an_ancestor(pid: int) -> bool:
    is_limited = procfs.read("/proc/sys/kernel/yama/ptrace_scope").strip() == b"1"
    return is_limited and not is_capable() and os.getpid() in procfs.ancestors(pid)


def in_a_thread(program: "Program", arguments: Sequence[str], seconds: float) -> bytes:
    output: list[bytes] = []

    def work() -> None:
        program(arguments, time.monotonic() + seconds, output.append)

    with own_tracers.tracing():
        thread = threading.Thread(target=work, name="tracer", daemon=True)
        try:
            thread.start()
            _await_end(thread, seconds)
        except RuntimeError:  # The job has used up the process limit.
            with reserve.lent(), contextlib.suppress(RuntimeError):
                (thread := threading.Thread(target=work, name="tracer", daemon=True)).start()
                _await_end(thread, seconds)
    return b"".join(output)


def _await_end(thread: threading.Thread, seconds: float) -> None:
    until = time.monotonic() + seconds + _START_SECONDS
    thread.join(seconds + _START_SECONDS)
    # The kernel frees its tracees a moment after Python has done with it.
    while os.path.exists(f"/proc/self/task/{thread.native_id}") and time.monotonic() < until:
        time.sleep(0.001)


def run_tracing(
    program: "Program", tool: Sequence[str], pid: int, arguments: Sequence[object], seconds: float
) -> bytes:
    """What `program` writes. `tool` starts it as a process, and `pid` is one of its targets."""
    # A filter may kill whoever calls ptrace, which must then not be us.
    if _takes_an_ancestor(pid) and not is_filtered("ptrace"):
        return in_a_thread(program, [*map(str, arguments)], seconds)
    try:
        return run_tool(own_tool(tool, seconds, *arguments), seconds + _START_SECONDS).output
    except OSError:
        return b""
