"""What hangwatch costs inside a job: a beat, a section, the import and the pytest plugin.

Usage: python -m benchmarks.injob [--tests 5000] [--rounds 5]

The variants run in turn, and each figure is the best round's, which noise disturbs least.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

from hangwatch.injob.names import LEDGER_VARIABLE, WATCHER_VARIABLE

TIMED_IMPORT = """
import time
start = time.perf_counter()
import hangwatch
print(time.perf_counter() - start)
"""
# Processor time, so that other work on the machine counts for little.
TIMED_TESTS = """
import pathlib, time, pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtestloop():
    start = time.process_time()
    yield
    pathlib.Path("seconds").write_text(str(time.process_time() - start))
"""


def run_python(arguments: list[str], folder: Path, watched: bool) -> str:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HANGWATCH_")}
    # An installed package has its bytecode.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    environment["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    if watched:
        environment[WATCHER_VARIABLE] = str(os.getpid())
        environment[LEDGER_VARIABLE] = str(folder / "ledger.jsonl")
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


def measure_calls() -> None:
    for statement, number in (("beat()", 200_000), ("with section('step', 60): pass", 5_000)):
        best = min(
            timeit.repeat(statement, setup="from hangwatch import beat, section", number=number)
        )
        print(f"{statement:34}{best / number * 1e6:8.2f} µs")


def measure_import(folder: Path, rounds: int) -> None:
    for watched in (False, True):
        best = min(float(run_python(["-c", TIMED_IMPORT], folder, watched)) for _ in range(rounds))
        print(f"{'import, watched' if watched else 'import':34}{best * 1e3:8.2f} ms")


def measure_plugin(folder: Path, tests: int, rounds: int) -> None:
    (folder / "conftest.py").write_text(TIMED_TESTS)
    (folder / "test_trivial.py").write_text("".join(f"def test_{n}(): 0\n" for n in range(tests)))
    variants = {"no plugin": [], "unwatched": ["-p", "hangwatch"], "watched": ["-p", "hangwatch"]}
    best = dict.fromkeys(variants, float("inf"))
    for _ in range(rounds):
        for name, options in variants.items():
            run_python(["-m", "pytest", "-q", *options], folder, watched=name == "watched")
            best[name] = min(best[name], float((folder / "seconds").read_text()) / tests * 1e6)
    for name, cost in best.items():
        print(f"{'a test, ' + name:34}{cost:8.2f} µs ({cost - best['no plugin']:+.0f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    measure_calls()
    with tempfile.TemporaryDirectory() as folder:
        measure_import(Path(folder), options.rounds)
        measure_plugin(Path(folder), options.tests, options.rounds)


if __name__ == "__main__":
    main()
