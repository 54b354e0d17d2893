"""`pytest --hangwatch`: starts a watcher for this very process."""

import os
import select
import subprocess
import sys
import time

from hangwatch.injob.names import LEDGER_VARIABLE, WATCHER_VARIABLE
from hangwatch.injob.outlet import outlet

GREETING_SECONDS = 20.0
_POLL_SECONDS = 0.01


def own_command(*arguments: str) -> list[str]:
    # With -m, Python itself would import from the job's working folder.
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    return [sys.executable, package, *arguments]


def warn(text: str) -> None:
    # Not a Python warning, which `-W error` would turn into a failed run.
    print(f"hangwatch: warning: {text}", file=sys.stderr)


def start_watcher() -> None:
    """Return once the watcher has greeted us, so that workers inherit its variables."""
    try:
        pid = _start_and_await_greeting()
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        warn(f"going on without a watcher: {error}")
        return
    os.environ[WATCHER_VARIABLE] = str(pid)
    if outlet.watchers.ledger:
        os.environ[LEDGER_VARIABLE] = outlet.watchers.ledger


def _start_and_await_greeting() -> int:
    command = own_command("attach", str(os.getpid()), "--for-pytest")
    lifeline, held_by_watcher = os.pipe()
    with open(lifeline, "rb") as closed_on_exit:
        try:
            # The shell exits at once, so no test finds the watcher among its children.
            shell = subprocess.run(
                ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                pass_fds=[held_by_watcher],
                start_new_session=True,
                check=True,
            )
        finally:
            os.close(held_by_watcher)
        pid = int(shell.stdout)
        poller = select.poll()
        poller.register(closed_on_exit, select.POLLIN)
        deadline = time.monotonic() + GREETING_SECONDS
        while pid not in outlet.watchers.pids:
            if poller.poll(_POLL_SECONDS * 1000):
                raise ChildProcessError("`hangwatch attach` has exited")
            if time.monotonic() > deadline:
                raise TimeoutError(f"`hangwatch attach` was silent for {GREETING_SECONDS:g}s")
            outlet.attend()
    return pid
