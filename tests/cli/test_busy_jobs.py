"""Jobs that never go quiet: loops, dying workers and sidecars, through the whole program."""

import sys

import pytest

from benchmarks.accuracy.harness import Case, play
from tests.support import HANGWATCH, wait_for

RUN = (HANGWATCH, "run", "--stall-timeout", "4")
COUNTS = "import itertools\nfor n in itertools.count():\n    square = n * n"


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("hung/test_loop_never_converges", "run"),
        ("hung/pool_respawns_for_ever", "attach"),
        ("hung/script_hangs_beside_its_keep_alive", "run"),
        ("healthy/silent_rate_limited_loop", "attach"),
    ],
)
def test_case(sandbox, name, mode):
    assert play(Case.named(name), mode, sandbox).faults == [], sandbox.output


@pytest.mark.parametrize(
    ("release", "status"),
    [("", "ended"), ("threading.Timer(999, done.set).start()", "reported")],
    ids=["alone", "beside a timer"],
)
def test_auto_ends_a_livelock_only_if_nothing_could_release_it(sandbox, release, status):
    source = f"import threading\ndone = threading.Event()\n{release}\nwhile not done.is_set(): pass"
    sandbox.start(*RUN, "--", sys.executable, sandbox.write("job.py", source))
    [incident] = wait_for(lambda: [i for i in sandbox.incidents() if i["status"] != "ending"])
    assert (incident["cause"], incident["status"]) == ("livelock", status)


def test_the_line_that_a_loop_repeats_is_quoted_without_its_secrets(sandbox):
    job = sandbox.write(
        "job.py",
        """
        import os, time
        secret = os.environ["API_TOKEN"]
        while not os.path.exists("ready"):
            # The second is cut in two by the limit on a quotation.
            print(f"le serveur dort {secret} ".ljust(190, "~") + secret, flush=True)
            time.sleep(0.2)
    """,
    )
    result = sandbox.run(
        *RUN, "--", sys.executable, job, env={"API_TOKEN": "hunter2hunter3hunter4"}
    )
    [path] = sandbox.incident_dir.glob("*.json")
    assert 'keeps printing "le serveur dort ***' in sandbox.incidents()[0]["summary"]
    assert "hunter" not in path.read_text() + result.stderr


@pytest.mark.parametrize(
    ("start", "named"),
    [
        (f"threading.Thread(target=exec, args=[{COUNTS!r}], name='gauge').start()", "'gauge'"),
        (f"subprocess.Popen([sys.executable, '-c', {COUNTS!r}, 'gauge'])", "pid"),
    ],
    ids=["thread", "process"],
)
def test_once_names_the_busy_helper_and_ignore_discounts_it(sandbox, start, named):
    source = f"import subprocess, sys, threading\n{start}\nopen('ready', 'w').write('1')\n"
    job = sandbox.start(
        sys.executable, sandbox.write("job.py", source + "threading.Event().wait()")
    )
    sandbox.await_file("ready")
    once = (HANGWATCH, "attach", job.pid, "--once")
    alive, ignored = sandbox.run(*once), sandbox.run(*once, "--ignore", "gauge")
    [verdict] = (line for line in alive.stdout.splitlines() if "no stall" in line)
    assert named in verdict and "computed" in alive.stdout and verdict.count("no stall") == 1
    assert (alive.returncode, ignored.returncode) == (0, 124)


def test_a_stack_of_5000_frames_is_read_without_py_spy(sandbox):
    job = sandbox.write(
        "job.py",
        """
        import sys, threading
        sys.setrecursionlimit(6000)
        def descend(depth):
            return descend(depth - 1) if depth else threading.Event().wait()
        descend(5000)
    """,
    )
    watcher = sandbox.write(
        "watcher.py",
        """
        from hangwatch.linux import tools
        tools.py_spy_path = lambda: None
        from hangwatch.cli.main import main
        main()
    """,
    )
    assert (
        sandbox.run(sys.executable, watcher, *RUN[1:], "--", sys.executable, job).returncode == 124
    )
    frames = sandbox.incidents()[0]["processes"][0]["threads"][0]["frames"]
    assert {"descend", "<module>"} <= {frame["function"] for frame in frames}


@pytest.mark.parametrize(
    ("name", "source", "status"),
    [
        ("job.sh", "while [ ! -e stop ]; do echo shard $((n += 1)); sleep 0.5; done", "reported"),
        ("job.sh", "until ls ready; do echo try $((n += 1)); sleep 0.5; done", "ended"),
        ("job.py", "import time\nfor n in range(10**12): print(n); time.sleep(0.2)", "reported"),
    ],
    ids=["counts beside a stop file", "counts its failures", "counts towards a far end"],
)
def test_auto_ends_a_loop_that_counts_only_if_it_is_turned_away(sandbox, name, source, status):
    program = "bash" if name.endswith(".sh") else sys.executable
    sandbox.start(*RUN, "--", program, sandbox.write(name, source), env={"PYTHONUNBUFFERED": "1"})
    settled = wait_for(lambda: [i for i in sandbox.incidents() if i["status"] != "ending"])
    assert settled[0]["status"] == status


def test_what_a_parent_captures_is_not_quoted(sandbox):
    child = "import time\nwhile True: print('ecila'[::-1], flush=True); time.sleep(0.2)"
    parent = "import subprocess, sys; subprocess.run([sys.executable, 'child.py'], stdout=-1)"
    sandbox.write("child.py", child)
    result = sandbox.run(*RUN, "--on-stall", "kill", "--", sys.executable, "-c", parent)
    assert result.returncode == 124
    assert "alice" not in result.stderr + str(sandbox.incidents())
