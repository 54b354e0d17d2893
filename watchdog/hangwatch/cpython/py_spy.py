"""Runs `py-spy dump`, and parses what it prints."""

import re

import msgspec

from hangwatch.errors import HangwatchError
from hangwatch.linux import procfs
from hangwatch.linux.tools import py_spy_path, run_tool
from hangwatch.text import shorten

MAX_THREADS = 4096
_ATTEMPTS = 3


class DumpError(HangwatchError):
    """Its message says why there is no stack."""


class Local(msgspec.Struct):
    name: str
    addr: int = 0
    arg: bool = False
    repr: str | None = None


class DumpedFrame(msgspec.Struct):
    name: str
    filename: str
    line: int = 0
    locals: list[Local] | None = None


class DumpedThread(msgspec.Struct):
    thread_id: int
    frames: list[DumpedFrame]
    thread_name: str | None = None
    os_thread_id: int | None = None


def parse_threads(output: bytes) -> list[DumpedThread]:
    """Oldest first."""
    try:
        threads = msgspec.json.decode(procfs.decode(output), type=list[DumpedThread])
    except (msgspec.MsgspecError, RecursionError):
        raise DumpError("py-spy's output could not be parsed") from None
    # A thread that could not be started leaves a state with no frames and its starter's id.
    running = {thread.thread_id for thread in threads if thread.frames}
    threads = [thread for thread in threads if thread.frames or thread.thread_id not in running]
    return threads[::-1][:MAX_THREADS]


def _failure(code: int, errors: bytes) -> str:
    message = procfs.decode(errors).strip().partition("\n")[0].removeprefix("Error: ")
    if re.search(rb"(?i)permission denied|not permitted", errors):
        return "permission denied; run `hangwatch doctor` for the remedy"
    return f"py-spy failed: {shorten(message, 200) or f'exit code {code}'}"


def dump(pid: int, *, deadline: float) -> bytes:
    """It does not pause the process."""
    if (program := py_spy_path()) is None:
        raise DumpError("py-spy is not installed beside hangwatch")
    # A running interpreter can change under a read that does not pause it, and an odd local can
    # fail a whole dump.
    for flags in [["--locals"]] * (_ATTEMPTS - 1) + [[]]:
        command = [program, "dump", "--json", "--pid", str(pid), "--nonblocking", *flags]
        try:
            result = run_tool(command, deadline)
        except OSError as error:
            raise DumpError(f"py-spy could not be started: {error.strerror}") from None
        if result.code == 0:
            return result.output
        if result.code is None:
            raise DumpError(f"py-spy did not answer within {deadline:g}s")
        failure = _failure(result.code, result.errors)
    raise DumpError(failure)
