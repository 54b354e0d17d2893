"""Faults injected into other people's jobs: python -m benchmarks.soak.faults --help

Each trial's job, fault and moment come from the seed. Which thread is then running does not, so two
runs of one seed differ. Trials go on until enough of them have hung their job.
"""

import contextlib
import itertools
import json
import random
import statistics
import threading
import time
from dataclasses import asdict, dataclass
from datetime import datetime

from benchmarks.soak import fault_code, jobs
from benchmarks.soak.onset import onset_of_hang
from benchmarks.soak.run import STALL_TIMEOUT, Run
from benchmarks.soak.software import HOME
from benchmarks.soak.strike import HOOK, KINDS, SIGNALS, strike
from benchmarks.soak.turns import option_parser, side_by_side

LONGEST_START, LATEST_MOMENT = 180, 10
MISSED_SECONDS = 6 * STALL_TIMEOUT


@dataclass
class Trial:
    """`outcome` is "not struck", "harmless" or "hung". The delays are from the `Onset`."""

    job: str
    kind: str
    outcome: str = "not struck"
    target: str = ""
    victim: str = ""
    summary: str | None = None
    is_culprit_right: bool = False
    is_right: bool = False
    delay: float | None = None
    delay_from_progress: float | None = None


def _created_at(incident):
    """The file has whole seconds, so this is the middle of that second."""
    return datetime.fromisoformat(incident["created_at"].replace("Z", "+00:00")).timestamp() + 0.5


def _names_the_line(incident, fault):
    frames = [part["frame"] for part in incident["key_lines"] or incident["culprits"]]
    lines = fault_code.stuck_lines(fault.read_text())
    return bool(frames[0]) and frames[0]["file"] == str(fault) and frames[0]["line"] in lines


def _incident(run, onset):
    standing = (i for i in run.incidents() if i["status"] != "recovered")
    return next((i for i in standing if _created_at(i) > onset.progressed_at), None)


def _grade(trial, run, blow, onset):
    deadline = onset.stuck_at + MISSED_SECONDS
    while not _incident(run, onset) and run.goes_on() and time.time() < deadline:
        pass
    if incident := _incident(run, onset):
        trial.summary, trial.delay = incident["summary"], _created_at(incident) - onset.stuck_at
        trial.delay_from_progress = _created_at(incident) - onset.progressed_at
        named = [culprit["pid"] for culprit in incident["culprits"]]
        trial.is_culprit_right = named == [blow.victim.pid]
        trial.is_right = trial.is_culprit_right and (
            trial.kind in SIGNALS or _names_the_line(incident, run.folder / "fault.py")
        )
    else:
        run.look()


def play(choices, seed):
    chance = random.Random(seed)
    job = chance.choice(choices)
    kinds = [k for k in KINDS if (job.has_workers if k in SIGNALS else job.is_python)]
    trial = Trial(job.name, chance.choice(kinds))
    folder = HOME / "faults" / f"{seed}-{job.name}-{trial.kind}"
    hook = {"python_path": [HOOK], "environment": {"SOAK_FAULT_DIR": str(folder)}}
    with contextlib.closing(Run(job, seed, folder, **hook)) as run:
        deadline = time.time() + LONGEST_START
        while run.goes_on() and not run.is_under_way and time.time() < deadline:
            pass
        moment = time.time() + chance.uniform(0, LATEST_MOMENT)
        while run.goes_on() and time.time() < moment:
            pass
        if run.is_under_way and (blow := strike(run, trial.kind, chance)):
            trial.target, trial.victim = blow.target, f"{blow.victim.pid} {blow.victim.command}"
            onset = onset_of_hang(run, blow)
            trial.outcome = "harmless" if onset is None else "hung"
            if onset is not None:
                _grade(trial, run, blow, onset)
            elif incidents := run.incidents():
                trial.summary = incidents[0]["summary"]
    (folder / "result.json").write_text(json.dumps(asdict(trial)))
    return folder, trial


def table(trials):
    yield "| fault | injected | hung the job | caught | right culprit | and right line |"
    yield "|---|---|---|---|---|---|"
    for kind in (*KINDS, "all"):
        struck = [t for t in trials if kind in (t.kind, "all") and t.outcome != "not struck"]
        hung = [t for t in struck if t.outcome == "hung"]
        cells = (len(struck), len(hung), sum(t.delay is not None for t in hung))
        cells += (sum(t.is_culprit_right for t in hung), sum(t.is_right for t in hung))
        yield f"| {kind} | {' | '.join(map(str, cells))} |"
    for name in ("delay", "delay_from_progress"):
        if len(times := [getattr(t, name) for t in trials if t.delay is not None]) > 1:
            late = statistics.quantiles(times, n=10, method="inclusive")[-1]
            yield f"{name}: median {statistics.median(times):.1f} s, nine in ten by {late:.1f} s"
    passing = sum(t.outcome == "harmless" and t.summary is not None for t in trials)
    yield f"{passing} jobs that did not hang had an incident"


def main():
    parser = option_parser(__doc__)
    parser.add_argument("--hangs", type=int, default=100)
    options = parser.parse_args()
    choices, numbers = jobs.installed(options.names), itertools.count()
    trials, lock = [], threading.Lock()

    def work():
        while sum(trial.outcome == "hung" for trial in trials) < options.hangs:
            folder, trial = play(choices, f"{options.seed}-{next(numbers)}")
            grade = "right" if trial.is_right else "wrong" if trial.summary else "missed"
            with lock:
                trials.append(trial)
                outcome = f"hung, {grade}" if trial.outcome == "hung" else trial.outcome
                print(f"{folder}: {outcome}\n  {trial.summary or 'no incident'}", flush=True)

    side_by_side(work, options.jobs)
    print(*table(trials), sep="\n")


if __name__ == "__main__":
    main()
