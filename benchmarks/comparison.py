"""hangwatch beside other tools, on hung pytest suites: python -m benchmarks.comparison [LOGS]

Needs the `bench` extra. Prints the tables of docs/figures.md, and each run's result on standard
error. Each run's output is kept in the folder LOGS, if one is given.
"""

import ast
import contextlib
import importlib.util
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.accuracy.harness import HERE, Case, read_marks
from tests.support import HANGWATCH, PATIENCE, Sandbox

# The second is for limits that cover a healthy test's busy time too.
LIMIT, DEADLINE = 10, 25
# Added to both for suites that import torch, and again whenever a suite is slow to reach its hang.
SLOW_START = 20
# How long a run gets to end once every limit has passed, and its processes once it has ended.
GRACE = 15
RUNS_AT_ONCE = 3


@dataclass(frozen=True)
class Hang:
    """`culprit` and `waiter` are how the statements begin that those processes are stuck in."""

    name: str
    culprit: str | tuple[str, ...]
    waiter: str | None = None
    ranks: int = 0

    @property
    def program(self):
        return HERE / f"hung/{self.name}.py"

    @property
    def suite(self):
        if self.name.startswith("test_"):
            return Case.named(f"hung/{self.name}")
        return Case(HERE / "as_a_suite.py", command="pytest {file}", finished=2)

    def is_shown(self, statement, text):
        """Whether the text has a line of it, as `file.py:12` or as `file.py", line 12`."""
        lines = {
            line
            for node in ast.walk(ast.parse(self.program.read_text()))
            if isinstance(node, ast.stmt) and ast.unparse(node).startswith(statement)
            for line in range(node.lineno, node.end_lineno + 1)
        }
        if not lines:
            raise ValueError(f"{self.program} has no statement that begins with {statement!r}")
        shown = re.findall(rf'\b{self.name}\.py(?::|", line )(\d+)', text)
        return not lines.isdisjoint(map(int, shown))


SETS = {
    "Six common hangs": (
        Hang("test_xdist_forked_store_wait", "threading.Event().wait", "store.get", ranks=2),
        Hang("test_native_deadlock_holds_gil", "libc.pthread_mutex_lock"),
        Hang("test_plain_pytest_goes_on", "client.recv"),
        Hang("test_stuck_beside_busy_worker", "threading.Event().wait"),
        Hang("test_busy_loop_passes_deadline", "while"),
        Hang("test_thread_blocks_exit", "threading.Event().wait"),
    ),
    "Busy, chatty, async and GPU stand-in hangs, two of each": (
        Hang("test_loop_never_converges", "while"),
        Hang("parser_puts_line_back", "while"),
        Hang("chatty_wait_for_server", "while"),
        Hang("chatty_store_wait", "queue.Queue().get", "dist.distributed_c10d", ranks=2),
        Hang("asyncio_tasks_deadlock", ("async with network:\n    p", "async with disk:\n    p")),
        Hang("asyncio_wait_before_reading", "await child.wait"),
        Hang("gpu_kernel_never_ends", "results.put"),
        Hang("gpu_rank_takes_another_branch", "def evaluate", "def train", ranks=3),
    ),
}


@dataclass(frozen=True)
class Tool:
    """`sign` is what it prints on noticing a hang. hangwatch has its incident for that."""

    name: str
    before: str = ""
    after: str = ""
    sign: str | None = None

    @property
    def is_hangwatch(self):
        return self.before.startswith(HANGWATCH)

    def command(self, job, extra):
        before, after = (
            words.format(limit=LIMIT + extra, deadline=DEADLINE + extra).split()
            for words in (self.before, self.after)
        )
        return [*before, *job, *after]

    def has_noticed(self, box, job):
        if self.is_hangwatch:
            return bool(box.incidents())
        # `timeout` prints nothing: it tells by its exit code, or by dying of its own SIGKILL.
        return bool(re.search(self.sign, box.output)) if self.sign else job.poll() in (124, -9)


_RUN = f"{HANGWATCH} run --stall-timeout {{limit}}"
_TIMED_OUT = r"\+ Timeout \+|Timeout \(>"
TOOLS = (
    Tool("hangwatch", before=f"{_RUN} --"),
    Tool("hangwatch `--test-timeout`", before=f"{_RUN} --test-timeout {{deadline}} --"),
    Tool("pytest-timeout, signal", after="--timeout {limit}", sign=_TIMED_OUT),
    Tool(
        "pytest-timeout, thread", after="--timeout {limit} --timeout-method thread", sign=_TIMED_OUT
    ),
    Tool("pytest-pystack", after="--pystack-threshold {limit}", sign="PYSTACK"),
    Tool(
        "faulthandler, with exit",
        after="-o faulthandler_timeout={limit} -o faulthandler_exit_on_timeout=true",
        sign=r"Timeout \(\d",
    ),
    Tool("coreutils `timeout`", before="timeout -k 10 {deadline}"),
    # pytest answers SIGINT with a traceback, and SIGTERM with nothing.
    Tool(
        "coreutils `timeout -s INT`", before="timeout -s INT -k 10 {deadline}", after="--full-trace"
    ),
)
COLUMNS = ("caught", "culprit's line", "rank stacks", "run ended", "other tests ran", "survivors")


def hangs_in_time(hang, box, seconds):
    """A limit that passes while the suite is still starting says nothing of the tool."""
    give_up_at = time.monotonic() + seconds
    while sum(mark["mark"] != "finished" for mark in read_marks(box)) < max(hang.ranks, 1):
        if time.monotonic() > give_up_at:
            return False
        time.sleep(0.2)
    return True


def follow(tool, box, job, extra):
    """Waits until the run and its processes have ended, or will not."""

    def events():
        return len(read_marks(box)), tool.has_noticed(box, job), job.poll()

    deadline_at, seen = time.monotonic() + DEADLINE + extra, None
    while job.poll() is None or box.processes():
        if seen != (seen := events()):
            last_event_at = time.monotonic()
        # Ending one hang can uncover another, such as at the exit, which gets a limit of its own.
        limits_pass_at = max(deadline_at, last_event_at + LIMIT + extra)
        if time.monotonic() > (limits_pass_at if job.poll() is None else last_event_at) + GRACE:
            return
        time.sleep(0.2)


def score(tool, hang, box, job):
    """One answer for each of the columns."""
    marks, incidents, has_ended = read_marks(box), box.incidents(), job.poll() is not None
    guilty = {mark["pid"] for mark in marks if mark["mark"] == "culprit"}
    blamed = {culprit["pid"] for incident in incidents for culprit in incident["culprits"]}
    # The other tools blame nobody, so only hangwatch can lose the line by blaming wrongly.
    blames_wrongly = bool(guilty and incidents) and blamed != guilty
    stacks = box.output + "".join(
        f"\n{frame['file']}:{frame['line']}"
        for incident in incidents
        for process in incident["processes"]
        for thread in process["threads"]
        for frame in thread["frames"]
    )
    return (
        tool.has_noticed(box, job),
        hang.is_shown(hang.culprit, box.output) and not blames_wrongly,
        bool(hang.ranks) and all(hang.is_shown(s, stacks) for s in (hang.culprit, hang.waiter)),
        has_ended,
        sum(mark["mark"] == "finished" for mark in marks) >= hang.suite.finished,
        has_ended and bool(box.processes()),
    )


def play(tool, hang, logs, retries=0):
    """On a machine that is too slow for the limits, it is played again with longer ones."""
    suite, started_at = hang.suite, time.monotonic()
    extra = SLOW_START * (bool(hang.ranks) + retries)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Sandbox(Path(folder))) as box:
        environment = suite.environment(box, tool.is_hangwatch) | {"PROGRAM": str(hang.program)}
        job = box.start(*tool.command(suite.job, extra), env=environment)
        if hangs_in_time(hang, box, LIMIT + extra):
            follow(tool, box, job, extra)
            result = score(tool, hang, box, job)
            if logs:
                label = "-".join(re.findall(r"\w+", f"{hang.name} {tool.name}"))
                (logs / f"{label}.log").write_text(box.output)
            found = ", ".join(name for name, is_so in zip(COLUMNS, result, strict=True) if is_so)
            took = f"limit {LIMIT + extra} s, took {time.monotonic() - started_at:.0f} s"
            print(f"{hang.name}; {tool.name}; {took}: {found}", file=sys.stderr)
            return result
        if extra > PATIENCE:
            raise SystemExit(f"{hang.name} never hung for {tool.name}:\n{box.output}")
    return play(tool, hang, logs, retries + 1)


def table(title, hangs, results):
    heads = [*COLUMNS]
    heads[COLUMNS.index("rank stacks")] += f", of {sum(bool(hang.ranks) for hang in hangs)}"
    rows = [("tool", *heads)]
    for tool in TOOLS:
        columns = zip(*(results[tool, hang] for hang in hangs), strict=True)
        rows.append((tool.name, *(str(sum(column)) for column in columns)))
    head, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([f"{title}:", "", head, "|---" * len(rows[0]) + "|", *body, ""])


def main(logs=None):
    if not importlib.util.find_spec("pytest_pystack"):
        raise SystemExit("pytest-pystack is missing: install the `bench` extra")
    if logs:
        (logs := Path(logs)).mkdir(parents=True, exist_ok=True)
    for title, hangs in SETS.items():
        runs = [(tool, hang) for tool in TOOLS for hang in hangs]
        with ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
            results = dict(zip(runs, pool.map(lambda run: play(*run, logs), runs), strict=True))
        print(table(title, hangs, results), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
