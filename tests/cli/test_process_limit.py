"""A job that uses up the process limit, which we share with it, and then hangs."""

import os
import shutil
import sys

import pytest

from tests.support import HANGWATCH, wait_for

NAMESPACE = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
pytestmark = pytest.mark.skipif(
    not shutil.which("setpriv") or os.system(f"{' '.join(NAMESPACE)} true 2>/dev/null") != 0,
    reason="changing user in a PID namespace takes root and setpriv",
)
LEAKS = """
    import ctypes, threading
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    open("go").read()
    for _ in range(100):
        if libc.pthread_create(ctypes.byref(thread), None, libc.pause, None):
            print("full", file=open("full", "w"), flush=True)
            threading.Event().wait()
"""
FLAGS = "--stall-timeout 2 --on-stall kill"


def start(sandbox, limit, script):
    """As a user who has no other process, since the limit counts them all."""
    user = 1_000_000 + os.getpid()
    os.chown(sandbox.folder, user, user)
    sandbox.write("job.py", LEAKS)
    become = ("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups")
    # The interpreter may be in root's home.
    reading = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
    limited = ("prlimit", f"--nproc={limit}", "sh", "-c", script)
    # Changing user would undo --kill-child, so the first process stays root's.
    return sandbox.start(*NAMESPACE, "sh", "-c", '"$@"; exit', "-", *become, *reading, *limited)


@pytest.mark.parametrize("limit", [2, 3, 5, 7, 20])
def test_run_records_announces_and_ends_the_hang(sandbox, limit):
    sandbox.write("go", "")
    run = start(sandbox, limit, f"exec {HANGWATCH} run {FLAGS} {sys.executable} job.py")
    assert run.wait() == 124, sandbox.output
    [incident] = sandbox.incidents()
    assert incident["status"] == "ended"
    assert "SIGTERM, exited" in sandbox.output
    assert "warning" not in sandbox.output
    if limit >= 7:
        assert incident["culprits"][0]["frame"]["line"] == 8


def test_attach_does_too(sandbox):
    os.mkfifo(sandbox.folder / "go")
    attach = start(sandbox, 20, f"{sys.executable} job.py & exec {HANGWATCH} attach {FLAGS} $!")
    wait_for(lambda: any(p.num_threads() > 2 for p in sandbox.processes()), "the reserve")
    sandbox.write("go", "")
    assert attach.wait() == 124, sandbox.output
    assert sandbox.incidents()[0]["culprits"][0]["frame"]["line"] == 8


def test_a_job_can_be_cancelled_when_there_is_no_thread_to_watch_it(sandbox):
    sandbox.write("go", "")
    run = start(sandbox, 2, f"exec {HANGWATCH} run {sys.executable} job.py")
    sandbox.await_file("full")
    [watcher] = [p for p in sandbox.processes() if p.name() == "hangwatch"]
    watcher.terminate()
    assert (run.wait(), sandbox.processes()) == (143, [])
