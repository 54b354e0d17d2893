"""Puts one fault into a random thread or process of a running job."""

import contextlib
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.soak import fault_code
from benchmarks.soak.hook.sitecustomize import ARM
from benchmarks.soak.run import inner_pid

HOOK = Path(__file__).resolve().parent / "hook"
SIGNALS = {"stop": signal.SIGSTOP, "kill": signal.SIGKILL}
KINDS = (*fault_code.WRITERS, *SIGNALS)
_LONGEST_SEARCH = 30
_VANISHED = (psutil.Error, OSError)


@dataclass(frozen=True)
class Victim:
    """`pid` is as the job knows it. `top` is the xdist worker that it is below, or the command."""

    pid: int
    command: str
    top: psutil.Process

    @classmethod
    def of(cls, process, run):
        line, command = [process, *process.parents()], next(iter(run.processes()), process)
        below = line[: line.index(command)] if run.job.xdist_workers and command in line else []
        return cls(inner_pid(process), " ".join(process.cmdline()), (command, *below)[-1])


@dataclass(frozen=True)
class Strike:
    """`target` is "process", "main thread" or "other thread"."""

    victim: Victim
    at: float
    target: str


def _switches(run):
    counts = {}
    for process in run.processes():
        with contextlib.suppress(*_VANISHED):
            counts[process] = (process.num_ctx_switches(), process.cpu_times()[:2])
    return counts


def _active(run):
    """The processes that run in the next moment. A fault in an idle one seldom does anything."""
    before = _switches(run)
    run.goes_on()
    return [process for process, count in _switches(run).items() if count != before.get(process)]


def _can_be_armed(process):
    """Any other would die of the signal, or ignore it."""
    caught = Path(f"/proc/{process.pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(caught, 16) >> (ARM - 1) & 1 and "python" in process.exe()


def _signal_one(run, kind, chance):
    """The command itself is spared: stopping it suspends the job, and killing it ends the job."""
    command = run.processes()[:1]
    if workers := [process for process in _active(run) if process not in command]:
        victim = chance.choice(workers)
        strike = Strike(Victim.of(victim, run), time.time(), "process")
        victim.send_signal(SIGNALS[kind])
        return strike
    return None


def _arm_one(run, armed, chance):
    with contextlib.suppress(FileNotFoundError):
        pid, at, is_main = os.readlink(run.folder / "struck").split()
        target = "main thread" if int(is_main) else "other thread"
        return Strike(armed[int(pid)], float(at), target)
    if pythons := list(filter(_can_be_armed, _active(run))):
        victim = chance.choice(pythons)
        armed[inner_pid(victim)] = Victim.of(victim, run)
        (run.folder / "next-draw").write_text(str(chance.getrandbits(32)))
        (run.folder / "next-draw").replace(run.folder / "draw")
        victim.send_signal(ARM)
    return None


def strike(run, kind, chance):
    """None if the job ends first, or has nothing that could be struck."""
    if kind not in SIGNALS:
        (run.folder / "fault.py").write_text(fault_code.write(kind, chance))
    armed, deadline = {}, time.time() + _LONGEST_SEARCH
    while run.goes_on() and time.time() < deadline:
        with contextlib.suppress(*_VANISHED):
            if kind in SIGNALS:
                done = _signal_one(run, kind, chance)
            else:
                done = _arm_one(run, armed, chance)
            if done:
                return done
    return None
