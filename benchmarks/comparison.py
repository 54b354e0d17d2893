"""hangwatch beside other tools, on the pytest cases: python -m benchmarks.comparison

Needs the `bench` extra. Each tool gets a limit of 10 s, and a case gets 40 s before it counts as
never ending.
"""

import contextlib
import json
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.accuracy.harness import Case, read_marks
from tests.support import HANGWATCH, Sandbox

CASES = (
    "test_xdist_forked_store_wait",
    "test_native_deadlock_holds_gil",
    "test_plain_pytest_goes_on",
    "test_stuck_beside_busy_worker",
    "test_busy_loop_passes_deadline",
    "test_thread_blocks_exit",
)
# What goes before the command, what goes after it, and the sign in the output that it noticed.
TOOLS = {
    "hangwatch": (f"{HANGWATCH} run --stall-timeout 10 --", "", "hangwatch: culprit"),
    "hangwatch --test-timeout": (
        f"{HANGWATCH} run --stall-timeout 10 --test-timeout 25 --",
        "",
        "hangwatch: culprit",
    ),
    "pytest-timeout, signal": ("", "--timeout 10", "Timeout"),
    "pytest-timeout, thread": ("", "--timeout 10 --timeout-method thread", "Timeout"),
    "pytest-pystack": ("", "--pystack-threshold 10", "PYSTACK"),
    "faulthandler": (
        "",
        "-o faulthandler_timeout=10 -o faulthandler_exit_on_timeout=true",
        "Timeout",
    ),
    "timeout": ("timeout -k 3 25", "", None),
}
CASE_SECONDS = 40


def play(tool, name):
    before, after, sign = TOOLS[tool]
    case = Case.named(f"hung/{name}")
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Sandbox(Path(folder))) as box:
        environment = case.environment(box, plugin=tool.startswith("hangwatch"))
        job = box.start(*before.split(), *case.job, *after.split(), env=environment)
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(CASE_SECONDS)
        marks, incidents = read_marks(box), box.incidents()
        finished = sum(mark["mark"] == "finished" for mark in marks)
        culprits = {mark["pid"] for mark in marks if mark["mark"] == "culprit"}
        named = {culprit["pid"] for incident in incidents for culprit in incident["culprits"]}
        # Only the first case has ranks, and this is the function that they are stuck in.
        rank_stacks = "in exchange_unique_id" in box.output or "exchange_unique_id" in json.dumps(
            incidents
        )
        return Counter({
            "caught": job.returncode is not None if sign is None else sign in box.output,
            "culprit named": named == culprits,
            "rank stacks": rank_stacks,
            "ended": job.returncode is not None,
            "suite went on": job.returncode is not None and finished >= case.finished,
            "left processes": job.returncode is not None and bool(box.processes()),
        })  # fmt: skip


if __name__ == "__main__":
    for tool_name in TOOLS:
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(play, [tool_name] * len(CASES), CASES))
        totals = (f"{key} {sum(result[key] for result in results)}" for key in results[0])
        print(f"{tool_name:26} of {len(CASES)}: {', '.join(totals)}", flush=True)
