"""Lets the watcher read this rank's Flight Recorder."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator

from hangwatch.injob import layout
from hangwatch.injob.outlet import outlet

__all__ = ["enable"]

_callers: dict[int, object] = {}


def enable() -> None:
    """Serve the Flight Recorder to the watcher, now or when one arrives. Call it in each rank.

    Calling it again does nothing. Where it cannot work, it says so once and returns.
    """
    call = object()
    if _callers.setdefault(os.getpid(), call) is not call:
        return
    try:
        handle = _start_server()
    except Exception as error:
        reason = str(error).partition("\n")[0]
        print(f"hangwatch: going on without the Flight Recorder: {reason}", file=sys.stderr)
        return
    outlet.publish(layout.RECORDER_SLOT, f"/proc/self/fd/{handle}")
    outlet.attend()


def _start_server() -> int:
    """A descriptor for the server's socket, which has no name left in any folder.

    So only those who may look into this process can connect, and a SIGKILL leaves nothing behind.
    """
    import ctypes

    import torch

    server_type = getattr(getattr(torch._C, "_distributed_c10d", None), "_WorkerServer", None)
    if server_type is None:
        raise RuntimeError(f"torch {torch.__version__} has no worker server")
    with tempfile.TemporaryDirectory(prefix="hangwatch-") as folder:
        folder_handle = os.open(folder, os.O_PATH)
        try:
            # A socket's path holds 107 bytes, and TMPDIR may be longer.
            path = f"/proc/self/fd/{folder_handle}/recorder"
            # Never freed: the destructor joins a thread that a forked child does not have, and a
            # rank that hangs while it exits should still answer.
            with _without_announcement():
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(server_type(path)))
            # The agent may trace other users' processes, but not override their files' modes.
            os.chmod(path, 0o666)
            return os.open(path, os.O_PATH)
        finally:
            os.close(folder_handle)


@contextlib.contextmanager
def _without_announcement() -> Iterator[None]:
    """Keep torch's warning that it listens out of every rank's log, and pass on all else."""
    with open(os.dup(2), "wb") as stderr, tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.writelines(line for line in held if b"Server listening to UNIX" not in line)
