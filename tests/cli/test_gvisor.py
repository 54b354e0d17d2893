"""Real hangs and healthy jobs under `run`, in gVisor and without CAP_SYS_PTRACE."""

import subprocess
import sys

import pytest

from tests.gvisor import needs_gvisor, run_in_gvisor
from tests.linux.test_pauses import build_waits
from tests.support import HANGWATCH, ROOT

pytestmark = needs_gvisor

PLAYS = """
import contextlib, pathlib, sys
from benchmarks.accuracy.harness import Case, play
from tests.support import Sandbox
with contextlib.closing(Sandbox(pathlib.Path.cwd())) as box:
    # gVisor lists an interface's IPv4 and IPv6 addresses in any order, and ranks must agree.
    del box.environment["GLOO_SOCKET_IFNAME"]
    print(play(Case.named(sys.argv[1]), "run", box).faults)
"""
RUN = (HANGWATCH, "run", "--stall-timeout", "4", "--")
# Yama lets anybody that `run` starts read the command itself, but not this child of it.
BELOW_A_SHELL = ("sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-u")


def test_a_sibling_may_not_read_a_process_there(sandbox):
    result = run_in_gvisor(sandbox, "sh", "-c", "sleep 99 & head -c0 /proc/$!/mem")
    assert "Permission denied" in result.stderr


@pytest.mark.parametrize(
    "name",
    [
        "hung/torchrun_rank_starved_of_data",
        "hung/test_xdist_forked_store_wait",
        "hung/full_pipe",
        "hung/stale_lock_in_any_language",
        "healthy/upload_in_background_thread",
    ],
)
def test_case(sandbox, name):
    (sandbox.folder / "case").mkdir()
    source = f"import os; os.chdir('case')\n{PLAYS}"
    result = run_in_gvisor(
        sandbox, sys.executable, "-c", source, name, env={"PYTHONPATH": str(ROOT)}
    )
    assert result.stdout == "[]\n", result.stderr + (sandbox.folder / "case/output").read_text()


def test_a_wait_in_unknown_code_gets_its_native_frames_and_is_ended(sandbox):
    build_waits(sandbox)
    source = "import ctypes; ctypes.CDLL('./waits.so').receives()"
    result = run_in_gvisor(sandbox, *RUN, *BELOW_A_SHELL, "-c", source)
    assert (result.returncode, "disturbed" in result.stderr) == (124, False), result.stderr
    [incident] = sandbox.incidents()
    frames = [f for p in incident["processes"] for t in p["threads"] for f in t["frames"]]
    assert "receives" in [frame["function"] for frame in frames]


def test_a_trace_that_ends_in_the_middle_of_a_timed_receive_does_not_fail_it(sandbox):
    build_waits(sandbox)
    source = """
        import subprocess, sys
        from hangwatch.linux import tracer, tracing
        from tests.support import wait_for
        receives = "import ctypes; waits = ctypes.CDLL('./waits.so'); print(); waits.receives()"
        job = subprocess.Popen([sys.executable, "-uc", receives], stdout=subprocess.PIPE)
        job.stdout.readline()
        for _ in range(3):
            wait_for(lambda: open(f"/proc/{job.pid}/stat").read().split()[2] in "SZ")
            tracing.in_a_thread(tracer.trace, [str(job.pid), "anywhere"], 0.1)
        job.kill()
        print(job.wait())
    """
    script = sandbox.write("traces.py", source)
    result = run_in_gvisor(sandbox, sys.executable, script, env={"PYTHONPATH": str(ROOT)})
    assert (result.stdout, result.stderr) == ("-9\n", "")


def test_a_print_that_waits_for_a_slow_reader_loses_nothing(sandbox):
    job = sandbox.write(
        "job.py",
        """
        import glob, subprocess, sys, time
        child = subprocess.Popen([sys.executable, "-uc", "print('x' * 999_999)"], stdout=-1)
        while not glob.glob("hangwatch-incidents/*.json"):
            time.sleep(0.1)
        print(len(child.stdout.read()))
    """,
    )
    command = (*RUN[:-1], "--on-stall", "report", "--", sys.executable, job)
    assert run_in_gvisor(sandbox, *command).stdout == "1000000\n"


def test_looking_cuts_no_receive_short(sandbox):
    job = sandbox.write(
        "job.py",
        """
        import glob, socket, threading, time
        ours, theirs = socket.socketpair()
        WHOLE = socket.MSG_WAITALL
        def send():
            theirs.send(b"12")
            while not glob.glob("hangwatch-incidents/*.json"):
                time.sleep(0.1)
            theirs.send(b"34")
        threading.Thread(target=send).start()
        print((lambda: ours.recv(4, WHOLE))().decode())
    """,
    )
    command = (*RUN[:-1], "--on-stall", "report", "--", sys.executable, job)
    assert run_in_gvisor(sandbox, *command).stdout == "1234\n"


def test_a_program_that_shows_in_no_counter_is_not_taken_for_stuck(sandbox):
    """Unix sockets have no counts there, and its CPU time is less than the clock can show."""
    source = sandbox.write(
        "adds.c",
        """
        #include <stdio.h>
        #include <sys/socket.h>
        #include <unistd.h>
        char number;
        int pair[2], sum;
        int main(void) {
            socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
            if (!fork()) {
                while (++number <= 12) send(pair[1], &number, 1, 0), usleep(900000);
                return 0;
            }
            for (close(pair[1]); recv(pair[0], &number, 1, 0) > 0;) sum += number;
            printf("%d", sum);
        }""",
    )
    subprocess.run(["cc", source, "-o", sandbox.folder / "adds"], check=True)
    result = run_in_gvisor(sandbox, *RUN, "./adds")
    assert (result.stdout, result.returncode, sandbox.incidents()) == ("78", 0, [])
