"""The soak's own parts. If they were wrong, so would be the figures that it publishes."""

import ast
import os
import random
import sys

import pytest

from benchmarks.soak import fault_code
from benchmarks.soak.faults import Trial, table
from benchmarks.soak.hook.sitecustomize import ARM
from benchmarks.soak.jobs import JOBS
from benchmarks.soak.strike import HOOK

TWO_THREADS = """
    import threading, time

    def turn():
        time.sleep(0.01)

    def work():
        while True:
            turn()

    threading.Thread(target=work).start()
    open("ready", "w").write("x")
    work()
"""


@pytest.mark.parametrize("kind", fault_code.WRITERS)
def test_the_stuck_lines_are_the_faults_last_statement(kind):
    for seed in range(100):
        source = fault_code.write(kind, random.Random(seed))
        function = next(n for n in ast.parse(source).body if isinstance(n, ast.FunctionDef))
        last = function.body[-1]
        assert fault_code.stuck_lines(source) == range(last.lineno, last.end_lineno + 1)


def test_the_draw_decides_which_thread_runs_the_fault(sandbox):
    struck = set()
    for draw in (3, 33):
        folder = sandbox.folder / str(draw)
        folder.mkdir()
        (folder / "draw").write_text(str(draw))
        (folder / "fault.py").write_text(
            f"import threading\nopen('ran-{draw}', 'w').write(threading.current_thread().name)"
        )
        variables = {"PYTHONPATH": str(HOOK), "SOAK_FAULT_DIR": str(folder)}
        job = sandbox.start(sys.executable, sandbox.write("job.py", TWO_THREADS), env=variables)
        sandbox.await_file("ready")
        (sandbox.folder / "ready").unlink()
        job.send_signal(ARM)
        name = sandbox.await_file(f"ran-{draw}")
        pid, _, is_main = os.readlink(folder / "struck").split()
        assert (int(pid), is_main == "1") == (job.pid, name == "MainThread")
        struck.add(is_main)
    assert struck == {"0", "1"}


def test_each_xdist_worker_has_a_progress_of_its_own():
    job = next(job for job in JOBS if job.xdist_workers)
    printed = "a.py::one\n[gw1] [ 5%] PASSED a.py::one\n[gw0] [ 9%] SKIPPED a.py::two"
    assert job.workers_that_progressed(printed) == ["gw1", "gw0"]


def test_only_faults_that_hung_the_job_are_scored():
    trials = [
        Trial("dask", "stop"),
        Trial("dask", "stop", "harmless", summary="a passing stall"),
        Trial("dask", "stop", "hung"),
        Trial("dask", "spin", "hung", summary="wrong line", is_culprit_right=True, delay=11),
    ]
    lines = list(table(trials))
    assert "| all | 3 | 2 | 1 | 1 | 0 |" in lines
    assert lines[-1].startswith("1 jobs that did not hang")
