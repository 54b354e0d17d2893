"""The small processes that `run` keeps beside the job, and which are no part of it."""

import contextlib
import os
import select
import subprocess
import sys
from collections.abc import Sequence

from hangwatch.linux import procfs
from hangwatch.linux.tools import residents

# A signal reaches a group's members one by one, so it waits a moment for its own.
_ANSWERER = """
import _signal, os
while asked := os.read(0, 1):
    os.write(1, b"y" if _signal.sigtimedwait(asked, 0.05) else b"n")
"""
_ANSWER_SECONDS = 2.0


def start_helper(
    command: Sequence[str], *, apart: bool, stdout: int = subprocess.DEVNULL
) -> "subprocess.Popen[bytes] | None":
    """None if it cannot be started. Call it from the main thread."""
    try:
        return residents.start(command, {}, apart=apart, stdout=stdout)
    except OSError:
        return None


def stop_helper(helper: "subprocess.Popen[bytes] | None") -> None:
    if helper:
        with helper:
            helper.kill()


class SignalProbe:
    """An idle process in our group, which shows whether a signal was sent to the whole group.

    The job shares the group, so that terminals and job control treat it as usual. Passing on
    a signal that it already has would look like a second Ctrl-C.
    """

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        # It inherits our blocked signals, which stay pending.
        self._process = start_helper(["/bin/cat"], apart=False)

    def has_seen(self, number: int) -> bool:
        status = procfs.read(f"/proc/{self._process.pid}/status") if self._process else b""
        if seen := procfs.has_signal(status, b"ShdPnd", number):
            self.stop()
            self._start()
        return seen

    def stop(self) -> None:
        stop_helper(self._process)
        self._process = None


class AnsweringProbe(SignalProbe):
    """For a kernel that does not show pending signals: the process itself is asked."""

    def _start(self) -> None:
        command = [sys.executable, "-I", "-S", "-c", _ANSWERER]
        self._process = start_helper(command, apart=False, stdout=subprocess.PIPE)

    def has_seen(self, number: int) -> bool:
        process, answer = self._process, b""
        if process and process.stdin and process.stdout:
            with contextlib.suppress(OSError):
                os.write(process.stdin.fileno(), bytes([number]))
                poller = select.poll()
                poller.register(process.stdout, select.POLLIN)
                if poller.poll(_ANSWER_SECONDS * 1000):
                    answer = os.read(process.stdout.fileno(), 1)
            if not answer:  # Somebody has stopped or killed it.
                self.stop()
                self._start()
        return answer == b"y"
