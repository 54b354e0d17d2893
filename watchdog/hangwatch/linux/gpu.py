"""What NVIDIA's driver says of its GPUs, where nvidia-ml-py is installed. Asking never blocks."""

import contextlib
import importlib.util
import os
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from hangwatch.incident.model import Gpu
from hangwatch.linux.model import DriverFault
from hangwatch.linux.tools import own_tool, residents

# A driver that takes longer than this is called silent.
DEADLINE = 3.0
_INTERVAL = 1.0
_FRESH_SECONDS = 10.0
# Waited for once, since whoever lists orphans asks only once.
_FIRST_ANSWER_SECONDS = 1.0
_RETRY_SECONDS = 60.0
# An open device cannot be reset, so the tool goes when nobody needs it.
_IDLE_SECONDS = 30.0


class _Answer(msgspec.Struct):
    users: list[tuple[int, Gpu]]
    lost: tuple[int, ...]


class Reading(NamedTuple):
    """Pids are the host's under NVIDIA's closed kernel module, and ours under the open one."""

    by_pid: dict[int, tuple[Gpu, ...]]
    fault: DriverFault | None = None


def _as_reading(answer: _Answer) -> Reading:
    by_pid: defaultdict[int, tuple[Gpu, ...]] = defaultdict(tuple)
    for pid, gpu in answer.users:
        by_pid[pid] += (gpu,)
    return Reading(dict(by_pid), DriverFault(lost=answer.lost) if answer.lost else None)


class Driver:
    """A thread talks to the tool that `start` runs, for as long as somebody keeps asking."""

    def __init__(self, start: Sequence[str]) -> None:
        self._start = start
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._is_wanted, self._has_answered = threading.Event(), threading.Event()
        self._asked_at: float | None = None
        self._latest: tuple[float, Reading] | None = None

    def reading(self, patience: float = _FIRST_ANSWER_SECONDS) -> Reading | None:
        """The latest. None without a driver."""
        with self._starting, contextlib.suppress(RuntimeError):
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="driver", daemon=True)
                thread.start()
                self._thread = thread
        is_idle = self._asked_at is None and not self._is_wanted.is_set()
        if is_idle and not self._fresh():
            self._has_answered.clear()
            self._is_wanted.set()
            self._has_answered.wait(patience)
        self._is_wanted.set()
        if (asked_at := self._asked_at) and (silent := time.monotonic() - asked_at) >= DEADLINE:
            return Reading({}, DriverFault(silent=round(silent, 1)))
        return self._fresh()

    def _fresh(self) -> Reading | None:
        at, reading = self._latest or (0.0, None)
        return reading if time.monotonic() - at < _FRESH_SECONDS else None

    def _serve(self) -> None:
        while self._is_wanted.wait():
            try:
                self._converse()
            except (ImportError, OSError, msgspec.MsgspecError):
                self._is_wanted.set()
                self._asked_at = self._latest = None
                self._has_answered.set()
                time.sleep(_RETRY_SECONDS)

    def _converse(self) -> None:
        """Without a driver, the tool exits before its first answer."""
        spec = importlib.util.find_spec("pynvml")
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError
        depth = 1 + bool(spec.submodule_search_locations)
        command = own_tool(self._start, spec.origin.rsplit("/", depth)[0])
        # Containers and Nix find the driver's library only by this.
        environment = {name: os.environ[name] for name in {"LD_LIBRARY_PATH"} & {*os.environ}}
        with residents.start(command, environment, stdout=subprocess.PIPE) as tool:
            assert tool.stdin and tool.stdout
            tool.stdout.readline()  # The time that it takes to start is not the driver's.
            while self._is_wanted.wait(_IDLE_SECONDS):
                self._asked_at = time.monotonic()
                self._is_wanted.clear()
                os.write(tool.stdin.fileno(), b"\n")
                answer = msgspec.json.decode(tool.stdout.readline(), type=_Answer)
                self._latest, self._asked_at = (time.monotonic(), _as_reading(answer)), None
                self._has_answered.set()
                time.sleep(_INTERVAL)
