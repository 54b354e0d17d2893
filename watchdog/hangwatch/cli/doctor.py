"""`hangwatch doctor`: tries everything on a process of its own."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import click

from hangwatch.act import kill
from hangwatch.cli.options import setting_flags
from hangwatch.config.settings import Settings, load_settings
from hangwatch.errors import HangwatchError
from hangwatch.explain.driver import fault_text
from hangwatch.incident import store
from hangwatch.incident.model import NOT_PYTHON
from hangwatch.linux import procfs, sockets
from hangwatch.linux.access import stack_obstacle, tracing_remedy
from hangwatch.linux.procfs import Stat
from hangwatch.observe.driver import driver
from hangwatch.observe.model import ProcessSample
from hangwatch.observe.process import ProcessReader
from hangwatch.observe.stacks import StackReader, read_stack
from hangwatch.text import printable

_PATIENT = """
import os, sys
os.environ["RANK"] = "7"
print(flush=True)
sys.stdin.read()
"""
_STACK_SECONDS = 20.0
# Without persistence mode, the first call starts up each idle GPU.
_DRIVER_SECONDS = 15.0


class Check(NamedTuple):
    result: Literal["ok", "note", "FAIL"]
    subject: str
    detail: str = ""


@contextlib.contextmanager
def _patient(python: str) -> Iterator[Stat]:
    command = [python, "-I", "-c", _PATIENT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as patient:
        assert patient.stdout is not None
        if not patient.stdout.readline():
            raise HangwatchError(f"{python} exited at once")
        if (stat := procfs.stat(patient.pid)) is None:
            raise HangwatchError("/proc does not show our own child; to fix it, mount /proc")
        yield stat


def _check_stacks(sample: ProcessSample) -> Iterator[Check]:
    for subject, native in (("Python stacks", False), ("native stacks", True)):
        if (error := read_stack(sample, native=native, deadline=_STACK_SECONDS).error) is None:
            yield Check("ok", subject)
        elif obstacle := stack_obstacle():
            yield Check("FAIL", subject, str(obstacle))
        elif error.startswith("permission denied"):
            yield Check("FAIL", subject, f"permission denied; to fix it, {tracing_remedy()}")
        else:
            yield Check("FAIL", subject, f"{error}; to fix it, run `pip install -U py-spy`")


def _check_states(python: str) -> Check:
    """A job's interpreter need not be ours, so each one that is at hand is tried."""
    subject = f"loop states of {python}"
    try:
        with _patient(python) as stat:
            with contextlib.closing(ProcessReader(stat)) as reader:
                sample = reader.sample(stat, stat.ppid, sockets.tcp_counters)
            if (stack := (stacks := StackReader()).read_states(sample)) and not stack.error:
                return Check("ok", subject)
    except (OSError, HangwatchError) as error:
        return Check("note", subject, f"it could not be started: {error}")
    fallback = "py-spy and counters are used instead, which miss more hangs in loops"
    return Check("note", subject, f"{stacks.obstacle or NOT_PYTHON}; {fallback}")


def _check_signals(victim: kill.Victim) -> Check:
    try:
        outcomes = {action.outcome for action in kill.end(lambda: [victim], grace=2)}
    except OSError as error:
        remedy = "use Linux 5.3 or later, and allow pidfd_open in the container's seccomp filter"
        return Check("FAIL", "signals", f"no pidfd: {error.strerror}; to fix it, {remedy}")
    if outcomes == {"exited"}:
        return Check("ok", "signals")
    return Check("FAIL", "signals", "our own child could not be ended; check SELinux or AppArmor")


def _check_process(stat: Stat) -> Iterator[Check]:
    pid = stat.pid
    with contextlib.closing(ProcessReader(stat)) as reader:
        sample = reader.sample(stat, stat.ppid, sockets.tcp_counters)
    yield from _check_stacks(sample)
    if sample.variables.get("RANK") == "7":
        yield Check("ok", "variables set after exec")
    else:
        yield Check("note", "variables set after exec", "unreadable, so some ranks go unnumbered")
    if os.path.exists(f"/proc/{pid}/task/{pid}/io"):
        yield Check("ok", "I/O counters")
    else:
        remedy = "use a kernel with CONFIG_TASK_IO_ACCOUNTING, or --on-stall report"
        yield Check(
            "FAIL", "I/O counters", f"slow file work will look like a stall; to fix it, {remedy}"
        )
    if sockets.tcp_counters() is not None:
        yield Check("ok", "TCP counters")
    else:
        yield Check(
            "note", "TCP counters", "sock_diag is missing, so traffic is counted per interface"
        )
    yield _check_signals(kill.Victim(pid, stat.start))


def _checks(settings: Settings) -> Iterator[Check]:
    try:
        with _patient(sys.executable) as stat:
            yield from _check_process(stat)
    except HangwatchError as error:
        yield Check("FAIL", "processes", str(error))
    on_path = filter(None, map(shutil.which, ("python", "python3")))
    for python in {os.path.realpath(p): p for p in (*on_path, sys.executable)}.values():
        yield _check_states(python)
    try:
        store.check_writable(Path(settings.incident_dir))
        yield Check("ok", "incident folder", settings.incident_dir)
    except HangwatchError as error:
        yield Check("FAIL", "incident folder", f"{error}; to fix it, pass --incident-dir")
    reading = driver.reading(patience=_DRIVER_SECONDS)
    if reading and reading.fault:
        yield Check("FAIL", "GPU use", fault_text(reading.fault))
    elif reading:
        yield Check("ok", "GPU use")
    else:
        yield Check(
            "note", "GPU use", "not recorded: it takes a driver and `pip install nvidia-ml-py`"
        )


@click.command("doctor")
@setting_flags("incident_dir")
def command(**flags: object) -> int:
    """Check that stacks can be read and signals sent here."""
    failed = False
    for check in _checks(load_settings(flags, Settings())):
        failed |= check.result == "FAIL"
        detail = f": {printable(check.detail)}" if check.detail else ""
        click.echo(f"{check.result:5}{check.subject}{detail}")
    return int(failed)
