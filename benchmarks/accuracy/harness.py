"""Plays a case under hangwatch, and compares what was reported with what the case marked."""

import ast
import contextlib
import json
import re
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import HANGWATCH, wait_for

HERE = Path(__file__).resolve().parent
STARTUP_SECONDS = 60
WIND_DOWN_SECONDS = 30


@dataclass(frozen=True)
class Case:
    """The CASE literal at the top of a program. One with no `causes` is healthy."""

    path: Path
    causes: list = field(default_factory=list)
    command: str = "python {file}"
    options: str = ""
    stall_timeout: int = 5
    within: int = 12
    test: str | None = None
    absent_ranks: list = field(default_factory=list)
    mentions: str | None = None
    shows: list = field(default_factory=list)
    finished: int = 0
    needs_run: bool = False

    @classmethod
    def named(cls, name):
        """`hung/full_pipe`."""
        path = HERE / f"{name}.py"
        assignments = (n for n in ast.parse(path.read_text()).body if isinstance(n, ast.Assign))
        literal = next(n.value for n in assignments if ast.unparse(n.targets[0]) == "CASE")
        return cls(path, **ast.literal_eval(literal))

    @property
    def name(self):
        return f"{self.path.parent.name}/{self.path.stem}"

    @property
    def job(self):
        return [word.format(file=self.path) for word in self.command.split()]

    @property
    def flags(self):
        return f"--stall-timeout {self.stall_timeout} --on-stall kill {self.options}".split()

    @property
    def culprit_dies(self):
        return "marks.dying_culprit(" in self.path.read_text()

    def environment(self, sandbox, plugin):
        (sandbox.folder / "truth").touch()
        return {
            "PYTHONPATH": str(HERE),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTEST_ADDOPTS": sandbox.environment["PYTEST_ADDOPTS"]
            + f" -c /dev/null --rootdir {self.path.parent}"
            + ("" if plugin else " -p no:hangwatch"),
            "ZOO_TRUTH": str(sandbox.folder / "truth"),
        }


def all_names():
    paths = (path for kind in ("hung", "healthy") for path in sorted((HERE / kind).glob("*.py")))
    return [f"{path.parent.name}/{path.stem}" for path in paths]


def read_marks(sandbox):
    return [json.loads(line) for line in (sandbox.folder / "truth").read_text().splitlines()]


def _marked(marks, *names):
    return [mark for mark in marks if mark["mark"] in names]


def verdict_faults(case, incident, marks):
    """What is wrong with an incident, as JSON, for a hung case."""
    faults = []
    if incident["cause"] not in case.causes:
        faults.append(f"cause {incident['cause']}")
    named = {culprit["pid"]: culprit["rank"] for culprit in incident["culprits"]}
    guilty = {mark["pid"]: mark["rank"] for mark in _marked(marks, "culprit", "dying_culprit")}
    if guilty and named.keys() != guilty.keys():
        faults.append("wrong culprit")
    elif any(rank not in (None, named[pid]) for pid, rank in guilty.items()):
        faults.append("wrong rank of the culprit")
    if case.absent_ranks and [c["rank"] for c in incident["culprits"]] != case.absent_ranks:
        faults.append("absent rank not named")
    if case.test and not (incident["test"] or "").endswith(case.test):
        faults.append(f"test {incident['test']}")
    summary = incident["summary"].replace(case.path.stem, "")
    if case.mentions and not re.search(f"(?i)(?<![a-z]){re.escape(case.mentions)}", summary):
        faults.append(f"summary lacks {case.mentions}")
    whole = json.dumps(incident).replace(case.path.stem, "")
    faults += [f"incident lacks {words}" for words in case.shows if words not in whole]
    processes = {process["pid"]: process for process in incident["processes"]}
    for mark in _marked(marks, "waiter", "culprit"):
        process = processes.get(mark["pid"], {"threads": [], "rank": None})
        files = (frame["file"] for thread in process["threads"] for frame in thread["frames"])
        if not any(file.endswith(case.path.name) for file in files):
            faults.append("stack missing")
        if mark["rank"] not in (None, process["rank"]):
            faults.append("wrong rank number")
    return faults


@dataclass
class Result:
    """`delay` is from the hang to the incident. It is the benchmark's to judge, not a test's."""

    faults: list
    delay: float | None = None


def _follows(watcher, pid):
    """Whether it holds a pidfd for the process."""
    with contextlib.suppress(FileNotFoundError):
        descriptors = Path(f"/proc/{watcher.pid}/fdinfo").iterdir()
        return any(f"\nPid:\t{pid}\n" in fd.read_text() for fd in descriptors)


def play(case, mode, sandbox):
    """`mode` is "run", or "attach", in which the pytest plugin is off."""
    environment = case.environment(sandbox, plugin=mode == "run")
    if mode == "run":
        job = watcher = sandbox.start(
            HANGWATCH, "run", *case.flags, "--", *case.job, env=environment
        )
    else:
        job = sandbox.start(*case.job, env=environment)
        watcher = sandbox.start(HANGWATCH, "attach", job.pid, *case.flags)
        if case.culprit_dies:
            # On a busy machine it could be gone without a trace before `attach` has started.
            job.send_signal(signal.SIGSTOP)
            wait_for(lambda: _follows(watcher, job.pid), "attach to start")
            job.send_signal(signal.SIGCONT)
    deadline, reported_at = time.time() + STARTUP_SECONDS + case.within, None
    while True:
        is_over = job.poll() is not None and watcher.poll() is not None
        if reported_at is None and sandbox.incidents():
            reported_at = time.time()
            deadline = reported_at + case.stall_timeout + WIND_DOWN_SECONDS
        if time.time() > deadline or (is_over and not sandbox.processes()):
            break
        time.sleep(0.1)
    incidents, marks = sandbox.incidents(), read_marks(sandbox)
    finished = len(_marked(marks, "finished"))
    if not case.causes:
        faults = [f"false alarm: {incident['summary']}" for incident in incidents]
        is_clean = (job.returncode, watcher.returncode, finished) == (0, 0, case.finished)
        return Result(faults + ["did not finish"] * (not is_clean))
    if reported_at is None:
        return Result(["not caught"])
    onset = max(mark["at"] for mark in _marked(marks, "waiter", "culprit", "dying_culprit"))
    checks = {
        "reported before it hung": reported_at < onset,
        "several incidents": len(incidents) > 1,
        "the job never ended": not is_over,
        "survivors": is_over and bool(sandbox.processes()),
        "exit code": watcher.returncode == 0 if mode == "run" else watcher.returncode != 124,
        "other tests did not run": finished < case.finished and (mode == "run" or "-n" in case.job),
    }
    faults = verdict_faults(case, incidents[0], marks)
    return Result(faults + [fault for fault, found in checks.items() if found], reported_at - onset)
