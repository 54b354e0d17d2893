"""False alarms in other people's healthy jobs: python -m benchmarks.soak.healthy --help

The jobs take turns, each for a few minutes at most, until their times add up to the hours asked
for. A run that finishes no test or step adds no time. Every incident is listed, and a stall or a
watcher that gave up makes the exit code 1.
"""

import contextlib
import itertools
import threading
import time
from collections import Counter

from benchmarks.soak import jobs
from benchmarks.soak.run import Run
from benchmarks.soak.software import HOME
from benchmarks.soak.turns import option_parser, side_by_side

LONGEST_RUN = 240


class Soak:
    def __init__(self, options):
        self._options, self._jobs = options, jobs.installed(options.names)
        self._wanted = options.hours * 3600
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self._allotted, self.unwatched = Counter(), 0
        self.seconds, self.finished, self.stalls, self.orphans = (Counter() for _ in range(4))

    def _next(self):
        """The job that has had the least time, counting a run that is under way as a whole one."""
        with self._lock:
            has_failed = self._allotted.total() > 2 * self._wanted + len(self._jobs) * LONGEST_RUN
            if self.seconds.total() >= self._wanted or has_failed:
                return None
            job = min(self._jobs, key=lambda job: self._allotted[job.name])
            self._allotted[job.name] += LONGEST_RUN
            return job, f"{self._options.seed}-{next(self._numbers)}"

    def _play(self, job, seed):
        folder = HOME / "healthy" / f"{seed}-{job.name}"
        with contextlib.closing(Run(job, seed, folder)) as run:
            while run.goes_on() and time.time() - run.started_at < LONGEST_RUN:
                pass
            seconds = time.time() - run.started_at
        stalls, orphans = run.incidents(), run.incidents("orphans")
        with self._lock:
            self._allotted[job.name] -= (LONGEST_RUN - seconds) * bool(run.finished)
            self.finished[job.name] += run.finished
            self.seconds[job.name] += seconds * bool(run.finished)
            self.unwatched += not run.was_watched
            self.stalls[job.name] += len(stalls)
            self.orphans[job.name] += len(orphans)
            print(f"{folder}: {run.finished} tests or steps in {seconds:.0f} s", flush=True)
            for incident in stalls + orphans:
                print(f"  {incident['kind']}, {incident['status']}: {incident['summary']}")

    def work(self):
        while turn := self._next():
            self._play(*turn)

    def table(self):
        yield "| job | minutes | tests or steps | stalls | orphans |\n|---|---|---|---|---|"
        for name in sorted(self.seconds):
            cells = (round(self.seconds[name] / 60), self.finished[name])
            cells += (self.stalls[name], self.orphans[name])
            yield f"| {name} | {' | '.join(map(str, cells))} |"
        yield f"{self.stalls.total()} stalls in {self.seconds.total() / 3600:.2f} hours"
        yield f"{self.unwatched} runs lost their watcher"


def main():
    parser = option_parser(__doc__)
    parser.add_argument("--hours", type=float, default=3)
    options = parser.parse_args()
    soak = Soak(options)
    side_by_side(soak.work, options.jobs)
    print(*soak.table(), sep="\n")
    if soak.seconds.total() < options.hours * 3600:
        raise SystemExit("gave up: too many runs finished no test or step")
    return int(soak.stalls.total() + soak.unwatched > 0)


if __name__ == "__main__":
    raise SystemExit(main())
