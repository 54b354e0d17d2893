"""A shell sees only us, so we stop when the job stops, and continue it when we are continued."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

from hangwatch.watch.run import caller
from hangwatch.watch.run.child import STOPPING, Child, Received
from hangwatch.watch.run.helpers import start_helper, stop_helper

# While we are stopped, somebody else may continue or kill the job alone.
_WAKER = """
import os, select, signal, sys
job, watcher = map(int, sys.argv[1:])
while not select.select([0], [], [], 0.2)[0]:
    with open(f"/proc/{job}/stat", "rb") as stat:
        if stat.read().rpartition(b") ")[2][:1] not in b"Tt":
            os.kill(watcher, signal.SIGCONT)
"""


class JobControl:
    """With nobody above us to continue it, a stopped job is left for the watcher to judge."""

    def __init__(self, child: Child) -> None:
        self._child = child
        self._was_told_to_stop = False
        self._job_had_terminal = False

    def note(self, received: Received) -> None:
        if received.number in (*STOPPING, signal.SIGCONT):
            self._was_told_to_stop = received.number != signal.SIGCONT

    def follow(self) -> None:
        """Stop for as long as the job is stopped, where the job's own stop would be noticed."""
        child = self._child
        while child.stopped_by and signal.SIGCONT not in signal.sigpending():
            child.reap()
            if not (number := child.stopped_by):
                return
            foreground, group = _foreground_group(), child.group
            is_noticed = foreground is not None and caller.controls_jobs(
                is_in_foreground=foreground in (os.getpgrp(), group)
            )
            if not (is_noticed or self._was_told_to_stop):
                return
            self._was_told_to_stop = False
            # A shell as the job has made a group of its own, and moved the terminal there.
            self._job_had_terminal |= foreground == group or number in STOPPING[1:]
            if not self._stop_until_continued(number):
                return

    def _stop_until_continued(self, number: int) -> bool:
        """False if the kernel would not stop us, as in an orphaned group."""
        child = self._child
        command = [sys.executable, "-I", "-S", "-c", _WAKER, str(child.pid), str(os.getpid())]
        waker = start_helper(command, apart=True)
        _stop_ourselves(number)
        stop_helper(waker)
        was_continued = child.take(signal.SIGCONT)
        group = child.group
        if self._job_had_terminal and group != os.getpgrp() == _foreground_group():
            with contextlib.suppress(OSError), _terminal() as terminal:
                os.tcsetpgrp(terminal, group)
        changes = child.changes
        child.reap()
        if was_continued and child.changes == changes:
            child.forward(signal.SIGCONT, to_group=True)
        return was_continued


def _stop_ourselves(number: int) -> None:
    """By the job's own signal, which the shell shows."""
    if number not in STOPPING:
        signal.raise_signal(signal.SIGSTOP)
        return
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


@contextlib.contextmanager
def _terminal() -> Iterator[int]:
    terminal = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield terminal
    finally:
        os.close(terminal)


def _foreground_group() -> int | None:
    """None if we have no terminal."""
    with contextlib.suppress(OSError), _terminal() as terminal:
        return os.tcgetpgrp(terminal)
    return None
