"""Parsing /proc."""

import os
import sys

from hypothesis import given, settings, strategies

from hangwatch.linux import procfs

seeded = settings(derandomize=True, database=None, deadline=None)


@seeded
@given(strategies.binary(max_size=15))
def test_stat_parses_whatever_the_name(name):
    real = procfs.read("/proc/self/stat").rpartition(b") ")[2]
    stat = procfs.parse_stat(b"42 (" + name + b") " + real)
    assert (stat.pid, stat.name, stat.ppid) == (42, procfs.decode(name), os.getppid())


FAMILY = """
    import os, signal, subprocess, sys
    fork = os.fork()
    if fork:
        fresh = subprocess.Popen([sys.executable, "-c", "input()"])
        failed = subprocess.Popen(["false"])
        os.waitid(os.P_PID, failed.pid, os.WEXITED | os.WNOWAIT)
        print(fork, fresh.pid, failed.pid, file=open("pids", "w"), flush=True)
    signal.pause()
"""


def test_without_the_kernels_flags_a_fork_is_known_and_an_exit_code_is_not(sandbox, monkeypatch):
    monkeypatch.setattr(procfs, "has_full_stat", lambda: False)
    parent = sandbox.start(sys.executable, sandbox.write("family.py", FAMILY))
    fork, fresh, failed = map(int, sandbox.await_file("pids").split())
    assert [procfs.stat(pid).forked for pid in (fork, fresh, parent.pid)] == [True, False, False]
    assert procfs.stat(failed).wait_status is None
    parent.kill()
    parent.wait()
    assert procfs.stat(fork).forked
