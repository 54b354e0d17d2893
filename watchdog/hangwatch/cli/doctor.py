"""`hangwatch doctor`: tries everything on a grandchild of its own, as `run` would meet it."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import time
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
from hangwatch.linux import access, pidfd, procfs, sockets
from hangwatch.linux.access import NO_OLD_PYTHONS, Obstacle
from hangwatch.linux.tools import py_spy_path, run_tool
from hangwatch.observe.driver import driver
from hangwatch.observe.model import ProcessSample
from hangwatch.observe.process import ProcessReader
from hangwatch.observe.samples import sample_threads
from hangwatch.observe.stacks import StackReader, read_dump, read_stack
from hangwatch.text import printable

# It exits when its input is closed, whatever becomes of us.
_PATIENT = """
import os, sys, threading
if os.fork():
    os.wait()
    os._exit(0)
os.environ["RANK"] = "7"
def rest():
    os.read(0, 1)
    os._exit(0)
spins = sys.argv[1] == "spin"
if spins:
    threading.Thread(target=rest).start()
print(os.getpid(), flush=True)
while spins:
    pass
rest()
"""
_STACK_SECONDS = 20.0
# Without persistence mode, the first call starts up each idle GPU.
_DRIVER_SECONDS = 15.0
_OLDEST_PY_SPY = (0, 4, 2)
_NO_NATIVE = "native stacks will not be readable, so a wait in torch, MPI or CUDA may go unnamed"


class Check(NamedTuple):
    result: Literal["ok", "note", "FAIL"]
    subject: str
    detail: str | Obstacle = ""


@contextlib.contextmanager
def _patient(python: str, manner: Literal["sleep", "spin"] = "sleep") -> Iterator[ProcessSample]:
    command = [python, "-I", "-c", _PATIENT, manner]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout is not None
        if not (line := parent.stdout.readline().strip()).isdigit():
            raise HangwatchError(f"{python} did not run our test program")
        deadline = time.monotonic() + _STACK_SECONDS
        while (stat := procfs.stat(int(line))) and manner == "sleep" and stat.state != "S":
            if time.monotonic() > deadline:
                break
            time.sleep(0.005)
        if stat is None:
            raise HangwatchError("/proc does not show our own child; to fix it, mount /proc")
        with contextlib.closing(ProcessReader(stat)) as reader:
            yield reader.sample(stat, stat.ppid, sockets.tcp_counters)


def _bare(error: str) -> str:
    """Without the advice to run this very command."""
    return error.partition("; run `hangwatch doctor`")[0]


def _refusal(problem: str, loss: str) -> Obstacle:
    """Why an ancestor may not stop a thread."""
    if yama := access.yama_obstacle_here(is_ancestor=True):
        return yama._replace(loss=loss)
    return access.filter_obstacle("ptrace", loss) or access.unexplained_obstacle(problem, loss)


def _check_python_stacks(sample: ProcessSample) -> Check:
    subject, reader = "Python stacks", StackReader()
    error = read_stack(sample, native=False, deadline=_STACK_SECONDS, reader=reader).error
    if error is None:
        return Check("ok", subject)
    problem = _bare(reader.obstacle or error)
    if not access.is_memory_closed(sample.pid):
        return Check("FAIL", subject, Obstacle(problem, "use an ordinary CPython 3.9 to 3.14"))
    yama = access.yama_obstacle_here(is_ancestor=True)
    return Check("FAIL", subject, yama or access.unexplained_obstacle(problem))


def _shows_frames_when_stopped(pid: int) -> bool:
    [samples] = sample_threads([(pid, pid)], _STACK_SECONDS)
    return any(stack.frames or stack.is_whole for stack in samples.stacks)


def _check_native_stacks(sample: ProcessSample) -> Check:
    error = read_stack(sample, native=True, deadline=_STACK_SECONDS).error
    # Where /proc does not say where a thread sleeps, `run` learns it from a stop.
    if error is None or _shows_frames_when_stopped(sample.pid):
        return Check("ok", "native stacks")
    return Check("FAIL", "native stacks", _refusal(_bare(error), _NO_NATIVE))


def _check_tracing() -> Check:
    with _patient(sys.executable, "spin") as sample:
        if _shows_frames_when_stopped(sample.pid):
            return Check("ok", "tracing")
    return Check("FAIL", "tracing", _refusal("a thread could not be stopped", access.no_tracing()))


def _check_strangers(pid: int) -> Check:
    """A child of ours, which is no ancestor of the patient, stands for these three."""
    subject, opening = "attach, reap and the agent", f"open('/proc/{pid}/mem', 'rb')"
    if run_tool([sys.executable, "-I", "-S", "-c", opening], _STACK_SECONDS).code == 0:
        return Check("ok", subject)
    obstacle = access.yama_obstacle_here(is_ancestor=False)
    return Check("note", subject, obstacle or access.unexplained_obstacle("permission denied"))


def _py_spy_obstacle(sample: ProcessSample) -> Obstacle | None:
    if (program := py_spy_path()) is None:
        return access.missing_py_spy()
    upgrade = "run `pip install -U py-spy` in hangwatch's environment"
    try:
        found = re.search(rb"(\d+)\.(\d+)\.(\d+)", run_tool([program, "-V"], _STACK_SECONDS).output)
    except OSError as error:
        return Obstacle(f"it could not be started: {error.strerror}", upgrade, NO_OLD_PYTHONS)
    if found and tuple(map(int, found.groups())) < _OLDEST_PY_SPY:
        problem = f"{found[0].decode()} is older than {'.'.join(map(str, _OLDEST_PY_SPY))}"
        return Obstacle(problem, upgrade, "it cannot stand in for our own reader on Python 3.14")
    if (failure := read_dump(sample, deadline=_STACK_SECONDS).error) is None:
        return None
    # It is nobody's ancestor.
    if yama := access.yama_obstacle_here(is_ancestor=False):
        return yama._replace(loss=NO_OLD_PYTHONS)
    filtered = access.filter_obstacle("process_vm_readv", NO_OLD_PYTHONS)
    return filtered or Obstacle(_bare(failure), upgrade, NO_OLD_PYTHONS)


def _check_states(python: str) -> Check:
    """A job's interpreter need not be ours, so each one that is at hand is tried."""
    subject = f"loop states of {python}"
    try:
        with _patient(python) as sample:
            if (stack := (stacks := StackReader()).read_states(sample)) and not stack.error:
                return Check("ok", subject)
    except (OSError, HangwatchError) as error:
        return Check("note", subject, f"it could not be started: {error}")
    fallback = "py-spy and counters are used instead, which miss more hangs in loops"
    return Check("note", subject, f"{_bare(stacks.obstacle or NOT_PYTHON)}; {fallback}")


def _check_signals(victim: kill.Victim) -> Check:
    if {action.outcome for action in kill.end(lambda: [victim], grace=2)} == {"exited"}:
        return Check("ok", "signals")
    return Check("FAIL", "signals", "our own child could not be ended; check SELinux or AppArmor")


def _has_pidfd(pid: int) -> bool:
    if (handle := pidfd.open_for_signals(pid)) is None:
        return False
    try:
        return pidfd.send_signal(handle, 0)
    finally:
        os.close(handle)


def _check_aids(sample: ProcessSample) -> Iterator[Check]:
    """What hangwatch can do without."""
    has_counted = any(thread.written_bytes for thread in sample.threads)
    for subject, is_there, loss in (
        (
            "variables set after exec",
            sample.variables.get("RANK") == "7",
            "unreadable, so some ranks go unnumbered",
        ),
        (
            "I/O counters",
            has_counted,
            "missing, so slow file work may be reported as a stall, "
            "and `--on-stall auto` leaves a stall that could be such work",
        ),
        (
            "TCP counters",
            sockets.tcp_counters() is not None,
            "sock_diag is missing, so traffic is counted per interface",
        ),
        (
            "pidfds",
            _has_pidfd(sample.pid),
            "missing, so a signal goes to a pid whose start time has just been checked; "
            "it could reach a new process that got the pid in that instant",
        ),
    ):
        yield Check("ok", subject) if is_there else Check("note", subject, loss)


def _check_processes() -> Iterator[Check]:
    access.require_own_proc()
    with _patient(sys.executable) as sample:
        yield (stacks := _check_python_stacks(sample))
        if stacks.result == "ok":
            yield _check_native_stacks(sample)
        yield _check_tracing()
        yield _check_strangers(sample.pid)
        obstacle = _py_spy_obstacle(sample)
        yield Check("note", "py-spy", obstacle) if obstacle else Check("ok", "py-spy")
        yield from _check_aids(sample)
        yield _check_signals(kill.Victim(sample.pid, sample.start))


def _checks(settings: Settings) -> Iterator[Check]:
    try:
        yield from _check_processes()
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
        detail = f": {printable(str(check.detail))}" if check.detail else ""
        click.echo(f"{check.result:5}{check.subject}{detail}")
    return int(failed)
