"""Processes that fork faster than they can be listed. Each test has a PID namespace of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hangwatch.act import kill
from tests.support import HANGWATCH

NAMESPACE = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
pytestmark = pytest.mark.skipif(
    not shutil.which("cc") or os.system(f"{' '.join(NAMESPACE)} true 2>/dev/null") != 0,
    reason="this takes a C compiler and a PID namespace",
)
STARTED = "until [ -s alive ]; do sleep 0.05; done"
SHAPES = ["1000 1", "0 1 setsid", "300 8 setsid", "-100000 60 setsid"]


@pytest.fixture(scope="module")
def forks(tmp_path_factory):
    program = tmp_path_factory.mktemp("bin") / "forks"
    subprocess.run(["cc", "-o", program, Path(__file__).parent / "programs/forks.c"], check=True)
    return program


def play(sandbox, script):
    """The script's last exit code, and whether the forks and a bystander are alive after it."""
    ending = "echo $?; flock -n alive echo gone || echo alive; cut -d' ' -f3 /proc/$bystander/stat"
    whole = f"sleep 1000 & bystander=$!\n{{ {script}\n}} >&2\n{ending}"
    result = sandbox.run(*NAMESPACE, "bash", "-c", whole)
    print(result.stderr)
    code, state, bystander = result.stdout.split()
    assert bystander == "S"
    return int(code), state, result.stderr


@pytest.mark.parametrize("shape", SHAPES)
def test_cancelling_leaves_none(sandbox, forks, shape):
    run = f"{HANGWATCH} run sh -c '{forks} {shape} & sleep 1000'"
    code, state, errors = play(sandbox, f"{run} & {STARTED}; kill $!; wait $!")
    assert (code, state) == (143, "gone")
    assert "could not be killed" not in errors


def test_ending_a_test_ends_its_chain_and_not_a_kept_one(sandbox, forks):
    (sandbox.folder / "kept").mkdir()
    sandbox.write(
        "test_it.py",
        f"""
        import os, signal, time, pytest
        @pytest.mark.hangwatch(timeout=1)
        def test_stuck():
            signal.signal(signal.SIGURG, signal.SIG_IGN)
            os.system("{forks} 200 1 setsid; cd kept; HANGWATCH_KEEP=1 {forks} 200 1 setsid")
            time.sleep(1000)
        def test_next():
            assert os.system("flock -w 20 alive true") == 0
            assert os.system("flock -n kept/alive true") != 0
    """,
    )
    errors = play(sandbox, f"{HANGWATCH} run --kill-grace 0.2 {sys.executable} -m pytest --forked")[
        2
    ]
    assert "1 failed, 1 passed" in errors


@pytest.mark.parametrize("command", ["run", "attach"])
def test_ending_a_job_leaves_none(sandbox, forks, command):
    job = sandbox.write(
        "job.py",
        """
        import fcntl, os, signal, time
        def flee(*_):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            end = time.monotonic() + 150
            while time.monotonic() < end and os.fork() == 0:
                os.setsid()
            os._exit(0)
        signal.signal(signal.SIGTERM, flee)
        fcntl.flock(alive := open("alive", "w"), fcntl.LOCK_SH)
        signal.pause()
    """,
    )
    watch, job = (
        f"{HANGWATCH} {command} --stall-timeout 1 --on-stall kill --kill-grace 0.3",
        f"{sys.executable} {job}",
    )
    script = f"{watch} {job}" if command == "run" else f"{job} & {watch} $!"
    assert play(sandbox, script)[:2] == (124, "gone")


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_one_that_outlives_a_healthy_job_is_listed(sandbox, forks, shape):
    code, state, errors = play(sandbox, f"{HANGWATCH} run sh -c '{forks} {shape} & {STARTED}'")
    assert (code, state) == (0, "alive")
    assert "left running" in errors


def test_one_that_is_never_caught_is_not_called_gone():
    successors = (kill.Victim(os.getpid(), start) for start in range(-1, -(1 << 30), -1))
    [action] = kill.end(lambda: [next(successors)], grace=0, kill_wait=0.05)
    assert action.outcome == "unkillable"
