"""The small processes that `run` keeps beside the job, and which are no part of it."""

import subprocess
from collections.abc import Sequence

from hangwatch.linux import procfs
from hangwatch.linux.tools import residents


def start_helper(command: Sequence[str], *, apart: bool) -> "subprocess.Popen[bytes] | None":
    """None if it cannot be started. Call it from the main thread."""
    try:
        return residents.start(command, {}, apart=apart)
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
