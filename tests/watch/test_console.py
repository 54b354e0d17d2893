"""Standard error when it is full, and when no thread can be started to write to it."""

import os
import sys

import psutil
import pytest

from tests.support import wait_for

WRITER = """
    import sys, threading
    from hangwatch.watch.console import Console
    def refuse(_):
        raise RuntimeError("can't start new thread")
    if sys.argv[1] == "False":
        threading.Thread.start = refuse
    console = Console()
    console.write("x" * 200_000)
    console.write("end")
    print("returned", file=open("ready", "w"), flush=True)
    sys.stdin.read()
    console.close()
"""


@pytest.mark.parametrize("has_threads", [True, False])
@pytest.mark.parametrize("is_blocking", [True, False])
def test_a_full_pipe_holds_nobody_up_and_loses_nothing(sandbox, is_blocking, has_threads):
    reader, writer = os.pipe()
    os.set_blocking(writer, is_blocking)
    program = sandbox.start(
        sys.executable, sandbox.write("w.py", WRITER), has_threads, stderr=writer
    )
    os.close(writer)
    with open(reader, "rb") as pipe:
        sandbox.await_file("ready")
        threads = [psutil.Process(thread.id) for thread in psutil.Process(program.pid).threads()]
        # A thread that spins sleeps too, for the interpreter's lock, but not once it is alone.
        wait_for(
            lambda: all(t.status() == psutil.STATUS_SLEEPING for t in threads * 20),
            "every thread to sleep",
        )
        program.stdin.close()
        assert pipe.read() == b"x" * 200_000 + b"end"
