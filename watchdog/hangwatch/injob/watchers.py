"""Who watches this process, and Yama's permission for them to read its stacks."""

import os

from hangwatch.injob.names import LEDGER_VARIABLE, WATCHER_VARIABLE

_PR_SET_PTRACER = 0x59616D61
_PID_LIMIT = 1 << 22


class Watchers:
    """`pids` is empty until something watches. A watcher outside our PID namespace is 0."""

    def __init__(self) -> None:
        self.pids: list[int] = []
        self.ledger: str | None = None

    def read_environment(self) -> None:
        if pid := os.environ.get(WATCHER_VARIABLE):
            self.add(pid, os.environ.get(LEDGER_VARIABLE))

    def add(self, pid_text: str, ledger: str | None) -> None:
        # To prctl, -1 and whatever wraps round to it mean "anybody".
        is_pid = len(pid_text) < 8 and pid_text.isdecimal() and int(pid_text) <= _PID_LIMIT
        pid = int(pid_text) if is_pid else 0
        self.ledger = self.ledger or ledger or None
        if pid not in self.pids:
            self.pids.append(pid)
            self.permit_tracing()

    def permit_tracing(self) -> None:
        """Yama keeps one tracer for a process. A later watcher does not displace a live one."""
        for pid in self.pids:
            if pid and os.path.exists(f"/proc/{pid}"):
                _set_tracer(pid)
                return


def _set_tracer(pid: int) -> None:
    try:
        import ctypes

        # Without Yama this fails, and no permission is needed.
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (pid, 0, 0, 0)))
    except (ImportError, OSError, AttributeError):
        pass
