"""`pytest --hangwatch` where Yama lets only an ancestor read a process.

pytest then replaces itself with `hangwatch run`, which starts the same command line as its child.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from types import FrameType

from hangwatch.injob.launch import own_command

# Hands a failed restart back to pytest, which would otherwise try again for ever.
_FAILED_VARIABLE = "HANGWATCH_RESTART_FAILED"
_RUN = ("run", "--for-pytest", "--")
_CAP_SYS_PTRACE = 19
# These can do all over again what they did before pytest's hook.
_PROGRAMS = ("pytest", "py.test", "coverage")
_START_UP = ("__main__", "runpy", "pluggy", "_pytest.config", "pytest", "coverage", "hangwatch")


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def takes_an_ancestor() -> bool:
    if _read("/proc/sys/kernel/yama/ptrace_scope").strip() != b"1":
        return False
    capabilities = _read("/proc/self/status").partition(b"\nCapEff:")[2].split() or [b"0"]
    return not int(capabilities[0], 16) >> _CAP_SYS_PTRACE & 1


def program_name(arguments: Sequence[str]) -> str | None:
    """The module or script that the interpreter's `arguments` name."""
    words = iter(arguments)
    for word in words:
        if word == "--check-hash-based-pycs":
            next(words, None)
        elif word == "-" or not word.startswith("-"):
            return os.path.basename(word)
        # Flags may be joined, and one that takes a value is the last of them.
        elif rest := word[1:].lstrip("bBdEiIOPqRsSuvx-"):
            value = rest[1:] or next(words, "")
            if rest[0] not in "WX":
                return value if rest[0] == "m" else None
    return None


def _is_only_starting() -> bool:
    """Whether this is the command's own session, and no other code waits for it to return."""
    frame: FrameType | None = sys._getframe()
    is_command = False
    while frame:
        module = f"{frame.f_globals.get('__name__')}."
        if not any(module.startswith(f"{name}.") for name in _START_UP):
            return False
        is_command |= frame.f_code.co_name.endswith("console_main")
        frame = frame.f_back
    return is_command


def _is_repeatable() -> bool:
    program = program_name(sys.orig_argv[1:])
    # coverage makes a module or script of its user's choice the main one.
    main = os.path.splitext(getattr(sys.modules["__main__"], "__file__", None) or "")[0]
    is_pytest = program != "coverage" or main.endswith(("/pytest", "/pytest/__main__"))
    return program in _PROGRAMS and is_pytest and _is_only_starting()


def _first_environment() -> dict[bytes, bytes]:
    """As the user gave it, unless a new title for the process has overwritten that."""
    entries = [entry.partition(b"=") for entry in _read("/proc/self/environ").split(b"\0")[:-1]]
    if entries and all(is_set for _, is_set, _ in entries):
        return {name: value for name, _, value in reversed(entries)}
    return dict(os.environb)


def restart_under_watcher() -> None:
    """Returns only if that cannot be done."""
    if os.environ.pop(_FAILED_VARIABLE, None) or not _is_repeatable():
        return
    command = own_command(*_RUN, sys.executable, *sys.orig_argv[1:])
    with contextlib.suppress(OSError, ValueError):
        os.execve(sys.executable, command, _first_environment())


@contextlib.contextmanager
def back_to_pytest_on_failure() -> Iterator[None]:
    """For what the watcher does before it starts pytest. It has no effect on any other command.

    pytest then tries a watcher beside it, and tells the user what is wrong.
    """
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        yield
    except Exception:
        if tuple(sys.argv[1 : len(_RUN) + 1]) != _RUN:
            raise
        command = sys.argv[len(_RUN) + 1 :]
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        os.execve(command[0], command, os.environ | {_FAILED_VARIABLE: "1"})
