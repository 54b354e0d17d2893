"""Signal handlers, where the kernel does not show them."""

import contextlib
import glob
import os
import subprocess
import sys

import pytest

from hangwatch.linux import procfs, sockets
from hangwatch.observe.process import ProcessReader

PYTHONS = [
    sys.executable,
    *glob.glob("/usr/bin/python3"),
    *glob.glob(os.path.expanduser("~/.pyenv/versions/3.1*/bin/python")),
]
CHANGES = """
import signal
for handler in (signal.SIG_DFL, print, signal.SIG_DFL):
    signal.signal(signal.SIGALRM, handler)
    print(flush=True)
    input()
"""


def catches_alarm(pid):
    with contextlib.closing(ProcessReader(stat := procfs.stat(pid))) as reader:
        return reader.sample(stat, stat.ppid, sockets.tcp_counters).catches_alarm


@pytest.fixture(autouse=True)
def no_masks(monkeypatch):
    monkeypatch.setattr(procfs, "shows_signals", lambda: False)


@pytest.mark.parametrize("python", PYTHONS)
def test_pythons_own_table_shows_an_alarms_handler(sandbox, python):
    job = sandbox.start(python, "-c", CHANGES, stdout=subprocess.PIPE, bufsize=0)
    for expected in (False, True, False):
        job.stdout.readline()
        assert catches_alarm(job.pid) is expected
        job.stdin.write(b"\n")


def test_any_other_program_may_have_one(sandbox):
    assert catches_alarm(sandbox.start("sleep", "1000").pid)
