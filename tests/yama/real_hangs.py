"""Hangs that an ordinary user watches under Yama's mode 1, in jobs that never load hangwatch.

`make test-yama` runs this in a virtual machine. On Ubuntu, give this file to pytest instead.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.accuracy import gpu
from benchmarks.accuracy.harness import Case, read_marks, verdict_faults
from tests.support import HANGWATCH, is_running, wait_for

PROGRAMS = Path(__file__).resolve().parent / "programs"
# An emulated processor takes a minute to import torch.
JOB_SECONDS = 900
STALL_SECONDS = 15

pytestmark = pytest.mark.timeout(JOB_SECONDS + 60)
each_watcher = pytest.mark.parametrize("watcher", ["run", "pytest"])


@pytest.fixture(scope="module", autouse=True)
def yama_denies_a_sibling():
    """Or else every test here would pass for the wrong reason."""
    assert os.geteuid() != 0, "run this as an ordinary user"
    assert Path("/proc/sys/kernel/yama/ptrace_scope").read_text() == "1\n"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        memory = f"/proc/{child.pid}/mem"
        open(memory, "rb").close()
        sibling = [sys.executable, "-c", f"open({memory!r}, 'rb')"]
        assert (
            "PermissionError"
            in subprocess.run(sibling, capture_output=True, text=True, check=False).stderr
        )


def watch(sandbox, watcher, name, *pytest_flags, stall_seconds=STALL_SECONDS):
    """The case and the exit code. With `pytest_flags`, `run` too is given the suite."""
    case = Case.named(PROGRAMS / name)
    environment = case.environment(sandbox, plugin=watcher == "pytest") | {
        "JOB": shlex.join(case.job),
        "HANGWATCH_STALL_TIMEOUT": str(stall_seconds),
        "HANGWATCH_ON_STALL": "kill",
    }
    suite = [sys.executable, "-m", "pytest", PROGRAMS / "suite.py", *pytest_flags]
    if watcher == "pytest":
        command = [*suite, "--hangwatch"]
    else:
        job = suite if pytest_flags else ["sh", "-c", environment["JOB"] + "; exit $?"]
        command = [HANGWATCH, "run", "--", *job]
    try:
        code = sandbox.start(*command, env=environment).wait(JOB_SECONDS)
    finally:
        print(sandbox.output)
    assert "hangwatch: warning" not in sandbox.output
    return case, code


def check_hang(sandbox, watcher, name, *pytest_flags, run_returns=124):
    case, code = watch(sandbox, watcher, name, *pytest_flags)
    [incident], marks = sandbox.incidents(), read_marks(sandbox)
    assert "culprit" in [mark["mark"] for mark in marks], "it was reported before it hung"
    assert verdict_faults(case, incident, marks) == []
    assert incident["culprits"][0]["frame"]["file"] == str(case.path)
    if watcher == "pytest" or pytest_flags:
        assert incident["test"].endswith("suite.py::test_job")
        assert (code, "1 failed, 2 passed" in sandbox.output) == (1, True)
    else:
        assert code == run_returns
    wait_for(lambda: not any(is_running(mark["pid"]) for mark in marks), "the stuck to be ended")


@each_watcher
def test_the_grandchild_of_an_xdist_test_hangs(sandbox, watcher):
    check_hang(sandbox, watcher, "blocks", "-n", "2")


@each_watcher
def test_a_grandchild_polls_a_file(sandbox, watcher):
    check_hang(sandbox, watcher, "polls_a_file")


@each_watcher
def test_a_grandchild_spins_in_a_gpu_library(sandbox, watcher):
    gpu.compile_library(gpu.RUNTIME, sandbox.folder / "libcudart.so.12")
    check_hang(sandbox, watcher, "spins_on_a_gpu")


@each_watcher
def test_a_healthy_jobs_epoll_wait_is_never_interrupted(sandbox, watcher):
    case, code = watch(sandbox, watcher, "waits_in_epoll", stall_seconds=90)
    assert (code, len(read_marks(sandbox)), sandbox.incidents()) == (0, case.finished, [])


def test_doctor_passes_and_says_what_attach_needs(sandbox):
    result = sandbox.run(HANGWATCH, "doctor")
    print(result.stdout)
    lines = result.stdout.splitlines()
    assert result.returncode == 0
    assert {"ok   Python stacks", "ok   native stacks", "ok   tracing"} <= set(lines)
    [note] = [line for line in lines if line.startswith("note attach, reap and the agent")]
    assert "ptrace_scope is 1" in note


def test_attach_warns_and_offers_run(sandbox):
    job = sandbox.start("cat")
    result = sandbox.run(HANGWATCH, "attach", "--once", job.pid)
    assert "stacks will not be readable" in result.stderr
    assert "start the job with `hangwatch run`" in result.stderr


@each_watcher
def test_ranks_below_a_launcher_wait_in_a_store(sandbox, watcher):
    # Only the ranks are ended, and their launcher then fails by itself.
    check_hang(sandbox, watcher, "store_wait", run_returns=1)
