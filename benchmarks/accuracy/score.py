"""Accuracy: python -m benchmarks.accuracy.score [--mode attach] [hung/full_pipe ...]"""

import argparse
import contextlib
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.accuracy.harness import Case, all_names, play
from tests.support import Sandbox


def score(case, mode, keep):
    with contextlib.ExitStack() as stack:
        if keep:
            folder = tempfile.mkdtemp(prefix=f"{case.path.stem}-", dir=keep)
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
        sandbox = stack.enter_context(contextlib.closing(Sandbox(Path(folder).resolve())))
        result = play(case, mode, sandbox)
    if result.delay is not None and result.delay > case.within:
        result.faults.append("late")
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=all_names())
    parser.add_argument("--mode", choices=["run", "attach"], default="run")
    parser.add_argument("--jobs", type=int, default=1, help="cases at once")
    parser.add_argument("--keep", type=Path, help="an existing folder for output and incidents")
    options = parser.parse_args()
    cases = [c for c in map(Case.named, options.names) if options.mode == "run" or not c.needs_run]
    right, excess = 0, []
    with ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(lambda case: score(case, options.mode, options.keep), cases)
        for case, result in zip(cases, results, strict=True):
            right += not result.faults
            delay = "" if result.delay is None else f"{result.delay:.1f} s"
            if result.delay is not None and case.stall_timeout < case.within:
                excess.append(result.delay - case.stall_timeout)
            mark = "FAIL" if result.faults else "ok"
            print(f"{mark:5}{case.name:48}{delay:>7}  {'; '.join(result.faults)}", flush=True)
    if excess:
        median, most = statistics.median(excess), max(excess)
        print(f"beyond the stall timeout: median {median:.1f} s, at most {most:.1f} s")
    print(f"{right} of {len(cases)} cases right ({options.mode})")
    return 0 if right == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
