"""The small processes that `run` keeps beside the job, and which are no part of it."""

import subprocess
import threading
from collections.abc import Sequence

from hangwatch.linux import procfs


class Helpers:
    """Starts helpers from the main thread. Any thread may ask whether a pid was a helper's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pids: set[int] = set()

    def __contains__(self, pid: int) -> bool:
        with self._lock:
            return pid in self._pids

    def start(self, command: Sequence[str], *, apart: bool) -> "subprocess.Popen[bytes] | None":
        """None if it cannot be started. Its input closes when we exit.

        `apart` starts it outside our process group.
        """
        with self._lock:
            try:
                helper = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env={},
                    start_new_session=apart,
                )
            except OSError:
                return None
            self._pids.add(helper.pid)
            return helper

    def stop(self, helper: "subprocess.Popen[bytes] | None") -> None:
        if helper:
            with helper:
                helper.kill()


class SignalProbe:
    """An idle process in our group, which shows whether a signal was sent to the whole group.

    The job shares the group, so that terminals and job control treat it as usual. Passing on
    a signal that it already has would look like a second Ctrl-C.
    """

    def __init__(self, helpers: Helpers) -> None:
        self._helpers = helpers
        self._start()

    def _start(self) -> None:
        # It inherits our blocked signals, which stay pending.
        self._process = self._helpers.start(["/bin/cat"], apart=False)

    def has_seen(self, number: int) -> bool:
        status = procfs.read(f"/proc/{self._process.pid}/status") if self._process else b""
        if seen := procfs.has_signal(status, b"ShdPnd", number):
            self.stop()
            self._start()
        return seen

    def stop(self) -> None:
        self._helpers.stop(self._process)
        self._process = None
