"""Starting a real process and sampling it."""

import contextlib
import subprocess
import sys

from hangwatch.linux import procfs, sockets
from hangwatch.observe.process import ProcessReader
from tests.support import wait_for


def start(sandbox, source, python=sys.executable):
    """The program says that it is ready by printing a line."""
    process = sandbox.start(python, sandbox.write("job.py", source), stdout=subprocess.PIPE)
    assert process.stdout.readline()
    return process


def sample(pid):
    stat = procfs.stat(pid)
    with contextlib.closing(ProcessReader(stat)) as reader:
        return reader.sample(stat, stat.ppid, sockets.tcp_counters)


def blocked_in(pid, call):
    def main_thread():
        blocked = sample(pid).threads[0].blocked
        return blocked if blocked and blocked.call == call else None

    return wait_for(main_thread, f"a {call}")
