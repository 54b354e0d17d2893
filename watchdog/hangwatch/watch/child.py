"""The job as our child: started as if we were not there, with its signals passed on."""

import contextlib
import ctypes
import errno
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence

from hangwatch.observe import procfs

CANCELLING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_FORWARDED = (*CANCELLING, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_PR_SET_CHILD_SUBREAPER, _PR_SET_PTRACER = 36, 0x59616D61
_OWN_THREAD_ONLY = 0x20000000
_SENT_BY_KERNEL = 0x80


def original_environment() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE to its own in the C locale, and the job must not get that."""
    environment = dict(os.environb)
    if (at_exec := procfs.read("/proc/self/environ", 1 << 24)) and b"LC_CTYPE" in environment:
        entries = (entry.partition(b"=") for entry in at_exec.split(b"\0"))
        del environment[b"LC_CTYPE"]
        environment |= {name: value for name, _, value in entries if name == b"LC_CTYPE"}
    return environment


class _Witness:
    """An idle process in our group, which shows whether a signal was sent to the whole group.

    The job shares the group, so that terminals and job control treat it as usual. Passing on
    a signal that it already has would look like a second Ctrl-C.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pids: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None
        self._start()

    def _start(self) -> None:
        # It inherits our blocked signals, which stay pending, and it ends with its input.
        with self.lock, contextlib.suppress(OSError):
            self._process = None
            null = subprocess.DEVNULL
            self._process = subprocess.Popen(
                ["/bin/cat"], stdin=subprocess.PIPE, stdout=null, stderr=null, env={}
            )
            self.pids.add(self._process.pid)

    def has_seen(self, number: int) -> bool:
        status = procfs.read(f"/proc/{self._process.pid}/status") if self._process else b""
        if seen := procfs.has_signal(status, b"ShdPnd", number):
            self.stop()
            self._start()
        return seen

    def stop(self) -> None:
        if self._process and self._process.stdin:
            self._process.kill()
            self._process.stdin.close()
            self._process.wait()
        self._process = None


class Child:
    """Create it in the main thread, after `block_signals` and before any other thread has run."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[bytes, bytes],
        mask: set[int | signal.Signals],
    ) -> None:
        """OSError if the command cannot be started. `mask` is what `block_signals` returned."""
        self.code: int | None = None
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # An ignored SIGCHLD would throw the job's exit status away.
        child_handling = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        own_pid = os.getpid()

        def prepare() -> None:
            prctl(_PR_SET_PTRACER, ctypes.c_ulong(own_pid), 0, 0, 0)
            signal.signal(signal.SIGCHLD, child_handling)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        def start(arguments: Sequence[str]) -> "subprocess.Popen[bytes]":
            return subprocess.Popen(arguments, env=environment, close_fds=False, preexec_fn=prepare)  # noqa: PLW1509

        self._earlier = self._own_children()
        try:
            self._process = start(command)
        except OSError as error:
            if error.errno != errno.ENOEXEC or not _is_text(command[0]):
                raise
            # A script without a #! line, which a shell would run too.
            self._process = start(["/bin/sh", *command])
        self.pid = self._process.pid
        self.stat = procfs.stat(self.pid)
        self._witness = _Witness()

    def _own_children(self) -> set[int]:
        return set(
            map(int, procfs.read(f"/proc/self/task/{os.getpid()}/children", 1 << 20).split())
        )

    def is_the_jobs(self, pid: int) -> bool:
        """For one of our own children."""
        with self._witness.lock:
            return pid not in self._witness.pids and pid not in self._earlier

    def has_left_nothing(self) -> bool:
        is_listed = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
        return is_listed and not any(map(self.is_the_jobs, self._own_children()))

    def reap(self) -> None:
        """Orphans are handed to the main thread; the watcher's tools belong to other threads."""
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG | _OWN_THREAD_ONLY))[0]:
                if reaped[0] == self.pid:
                    self.code = self._process.returncode = os.waitstatus_to_exitcode(reaped[1])

    def wait(self, seconds: float) -> tuple[int, bool, bool] | None:
        """Reap, and wait for a signal: its number, whether the job has it too, and whether a
        terminal sent it. None if there was none for the job."""
        info = signal.sigtimedwait([*_awaited(), signal.SIGCHLD], max(seconds, 0))
        self.reap()
        if info is None or info.si_signo == signal.SIGCHLD:
            return None
        with contextlib.suppress(ProcessLookupError):
            is_in_group = self.code is None and os.getpgid(self.pid) == os.getpgrp()
            has_it = self._witness.has_seen(info.si_signo) and is_in_group
            return info.si_signo, has_it, info.si_code == _SENT_BY_KERNEL
        return None

    def forward(self, number: int) -> None:
        # Until we reap it, the pid cannot be anybody else's.
        if self.code is None:
            with contextlib.suppress(PermissionError):
                os.kill(self.pid, number)

    def close(self) -> None:
        self._witness.stop()
        self.reap()


def _is_text(path: str) -> bool:
    return os.path.isfile(path) and b"\0" not in procfs.read(path, 80)


def _awaited() -> list[signal.Signals]:
    """Under nohup, SIGHUP stays ignored."""
    is_immune = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [number for number in _FORWARDED if not (number == signal.SIGHUP and is_immune)]


def block_signals() -> set[int | signal.Signals]:
    """Call before any thread starts, so that all signals wait for `Child.wait`."""
    return signal.pthread_sigmask(signal.SIG_BLOCK, [*_awaited(), signal.SIGCHLD])


def let_go_of_standard_streams() -> None:
    """Our copies would hide from the other end of a pipe that the job has closed its own."""
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    if null > 2:
        os.close(null)
