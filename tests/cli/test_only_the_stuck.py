"""Ending a hang spares what others need, and what cannot be seen is no reason to end anything."""

import os
import socket
import sys
import textwrap

import pytest

from hangwatch.config.settings import Settings
from hangwatch.judge.judge import Judge
from hangwatch.observe.model import ProcessSample, Snapshot, ThreadSample
from tests.agent.machine import UNSHARE, needs_namespace
from tests.support import HANGWATCH, wait_for

RUN = (HANGWATCH, "run", "--stall-timeout", "2", "--")
OWNERS = """
    import os, subprocess, threading, pytest
    def echo(name, **options):
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        child = subprocess.Popen(["/bin/cat"], **pipes, **options)
        print(child.pid, file=open(name, "w"))
        return child
    def answers(child):
        child.stdin.write(b"x")
        return child.stdout.read(1) == b"x"
    at_import, bare_at_import = echo("import"), echo("bare-import", env={})
    own = []

    @pytest.fixture(scope="session")
    def server():
        return echo("session", env={})
    @pytest.fixture(scope="module")
    def asked_for_late():
        return echo("module")

    def test_stuck(server, request):
        if "plugin" in os.environ["WATCHED_BY"]:
            own.append(echo("own-before-the-fixture"))
            request.getfixturevalue("asked_for_late")
            own.append(echo("bare-own", env={}))
        own.append(echo("own"))
        {wait}

    def test_after(server, asked_for_late):
        assert all(map(answers, (at_import, bare_at_import, server, asked_for_late)))
        assert [child.wait() for child in own] == [-15] * len(own)
"""


@pytest.mark.parametrize(
    ("watched_by", "wait"),
    [
        ("plugin", "threading.Event().wait()"),
        ("plugin", "server.stdout.read(1)"),
        ("plugin under xdist", "at_import.stdout.read(1)"),
        ("outside", "assert own[0].stdout.read(1)"),
    ],
)
def test_only_what_the_test_started_is_ended(sandbox, watched_by, wait):
    sandbox.write("test_it.py", OWNERS.replace("{wait}", wait))
    flags = {"outside": ["-pno:hangwatch"], "plugin under xdist": ["-n1"]}.get(watched_by, [])
    result = sandbox.run(*RUN, "pytest", *flags, env={"WATCHED_BY": watched_by})
    assert "1 failed, 1 passed" in result.stdout, result.stdout
    assert len(sandbox.incidents()) == 1


@pytest.mark.parametrize("wait", ["child.wait()", "child.stdout.read()"])
def test_a_shared_server_that_its_own_teardown_waits_for_is_ended(sandbox, wait):
    sandbox.write(
        "test_it.py",
        f"""
        import subprocess, pytest
        @pytest.fixture(scope="session")
        def server():
            child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            yield
            {wait}
        def test_it(server):
            pass
        """,
    )
    assert "1 passed, 1 error" in sandbox.run(*RUN, "pytest").stdout
    assert "SIGTERM" in [action["signal"] for action in sandbox.incidents()[0]["actions"]]


def test_a_shared_pools_worker_that_is_stuck_in_the_tests_task_is_ended(sandbox):
    sandbox.write(
        "test_it.py",
        """
        import multiprocessing, threading, pytest
        def block():
            threading.Event().wait()
        @pytest.fixture(scope="session")
        def pool():
            with multiprocessing.Pool(1) as pool:
                yield pool
        def test_stuck(pool):
            pool.apply(block)
        def test_after(pool):
            assert pool.apply(abs, [-1]) == 1
        """,
    )
    assert "1 failed, 1 passed" in sandbox.run(*RUN, "pytest").stdout
    assert len(sandbox.incidents()) == 1


@pytest.mark.parametrize("mode", ["loadfile", "loadscope", "loadgroup"])
def test_an_ended_test_is_not_run_again(sandbox, mode):
    suite = """
        import ctypes, pytest
        pytestmark = pytest.mark.xdist_group(__name__)
        def test_before(): pass
        def test_middle():
            libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
            for _ in range(1 + ("stuck" in __name__)):
                libc.pthread_mutex_lock(mutex)
        def test_after(): pass
    """
    for name in ("test_stuck.py", "test_well.py"):
        sandbox.write(name, suite)
    result = sandbox.run(*RUN, "pytest", "-n2", "--dist", mode)
    [incident] = sandbox.incidents()
    assert "1 failed, 5 passed" in result.stdout, result.stdout
    assert f"hangwatch: {incident['cause']}: " in result.stdout


@pytest.mark.parametrize(("interval", "policy"), [(0.5, "auto"), (8, "kill")])
def test_a_launcher_gets_time_to_start_its_ranks_again(sandbox, interval, policy):
    launcher = sandbox.write(
        "launcher.py",
        f"""
        import os, subprocess, sys, time
        for code in ("import queue; queue.Queue().get()", "print('second attempt')"):
            variables = [os.environ | dict(RANK=rank, WORLD_SIZE="2") for rank in "01"]
            ranks = [subprocess.Popen([sys.executable, "-c", code], env=v) for v in variables]
            while any(rank.poll() is None for rank in ranks):
                time.sleep({interval} if "queue" in code else 0.1)
        """,
    )
    result = sandbox.run(*RUN, sys.executable, launcher, env={"HANGWATCH_ON_STALL": policy})
    assert (result.returncode, result.stdout.count("second attempt")) == (124, 2)
    assert [len(incident["actions"]) for incident in sandbox.incidents()] == [2]


def test_a_test_that_waited_for_the_ended_ones_lock_goes_on(sandbox):
    sandbox.write(
        "test_it.py",
        """
        import fcntl, os, threading, time
        def test_waits():
            while not os.path.exists("taken"):
                os.mkdir(f"try-{time.time()}")
                time.sleep(0.01)
            with open("lock") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
        def test_holds():
            with open("lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                os.mkdir("taken")
                threading.Event().wait()
        """,
    )
    result = sandbox.run(*RUN, "pytest", "-n2")
    assert "1 failed, 1 passed" in result.stdout
    assert [incident["test"] for incident in sandbox.incidents()] == ["test_it.py::test_holds"]


WRITERS = {
    "main thread": "print('x' * 3_000_000)",
    "other thread": (
        "import queue, threading; done = queue.Queue()\n"
        "threading.Thread(target=lambda: done.put(print('x' * 3_000_000))).start(); done.get()"
    ),
    "polling thread": (
        "import os, queue, select, threading; done = queue.Queue(); os.set_blocking(1, False)\n"
        "def write(left=3_000_001):\n"
        "    while left: select.select([], [1], []); left -= os.write(1, b'x' * left)\n"
        "threading.Thread(target=lambda: done.put(write())).start(); done.get()"
    ),
}


@needs_namespace
@pytest.mark.parametrize(
    ("channel", "writer"),
    [*(("pipe", writer) for writer in WRITERS), ("socket", "main thread")],
)
def test_output_whose_reader_cannot_be_seen_may_wait(sandbox, channel, writer):
    if channel == "pipe":
        ours, theirs = os.pipe()
    else:
        ours, theirs = (end.detach() for end in socket.socketpair())
    run = sandbox.start(*UNSHARE, *RUN, sys.executable, "-c", WRITERS[writer], stdout=theirs)
    os.close(theirs)
    with open(ours, "rb") as output:
        [incident] = wait_for(sandbox.incidents, "the report")
        assert incident["status"] == "reported"
        assert len(output.read()) == 3_000_001
    assert run.wait() == 0


@needs_namespace
def test_input_whose_writer_cannot_be_seen_may_come_late(sandbox):
    run = sandbox.start(*UNSHARE, *RUN, sys.executable, "-c", "input()")
    [incident] = wait_for(sandbox.incidents, "the report")
    assert "cannot be seen from here" in incident["decision"]
    run.communicate(b"late\n")
    assert run.returncode == 0


SEEN_WHOLE = {
    "event loop": """
        pairs = [socket.socketpair() for _ in range(20)]
        async def main():
            for end, _ in pairs:
                asyncio.get_running_loop().add_reader(end, print)
            await asyncio.Event().wait()
        asyncio.run(main())
    """,
    "datagram": """
        (own := socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", 0))
        own.recv(1)
    """,
    "backlog": """
        server = socket.create_server("socket", family=socket.AF_UNIX)
        (client := socket.socket(socket.AF_UNIX)).connect("socket")
        client.recv(1)
    """,
    "terminal": """
        master, terminal = os.openpty()
        subprocess.run(["yes"], stdout=terminal)
    """,
}


@pytest.mark.parametrize("name", SEEN_WHOLE)
def test_a_wait_whose_other_ends_are_all_in_the_job_is_ended(sandbox, name):
    job = "import asyncio, os, socket, subprocess" + textwrap.dedent(SEEN_WHOLE[name])
    assert sandbox.run(*RUN, sys.executable, "-c", job).returncode == 124


CROWD = """
    import sys, threading, time
    never, done = threading.Event(), threading.Event()
    for number in range(300):
        # No two stacks are alike, so none is left out for being common.
        code = compile("\\n" * number + "never.wait()", "idle.py", "exec")
        threading.Thread(target=exec, args=(code, globals()), daemon=True).start()
    def work():
        with open("log", "w") as log:
            for step in range(12):
                print(step, file=log, flush=True)
                time.sleep(0.5)
        log = open("finished", "w")
        never.wait()
    (worker := threading.Thread(target=work)).start()
    worker.join()
"""


def test_a_thread_beyond_the_limit_works_and_its_hang_is_still_found(sandbox):
    result = sandbox.run(*RUN, sys.executable, sandbox.write("job.py", CROWD))
    assert (sandbox.folder / "finished").exists()
    assert result.returncode == 124
    assert "64 of at least 302 threads" in sandbox.incidents()[0]["notes"][0]


def test_the_work_of_an_unread_thread_counts_after_it_has_exited():
    def snapshot(time, *others):
        main = ThreadSample(tid=1, name="job", state="S")
        job = ProcessSample(
            pid=1, start=0, ppid=0, parent=0, name="job", state="S", threads=(main, *others)
        )
        return Snapshot(time=time, root=1, processes=(job,))

    judge = Judge(Settings(stall_timeout=4))
    for second in range(1, 8):
        counts = {"written_bytes": 10 * second, "write_calls": second, "sleeps": second}
        judge.learn(snapshot(second, ThreadSample(tid=2, name="job", state="S", **counts)))
        judge.assess()
    judge.learn(snapshot(8))
    assert judge.assess(last_chance=True).verdicts == []


def test_a_rare_stack_is_kept_from_a_crowd(sandbox):
    job = CROWD.replace("* number", "* 0").replace("range(12)", "range(0)")
    assert sandbox.run(*RUN, sys.executable, sandbox.write("job.py", job)).returncode == 124
    [incident] = sandbox.incidents()
    assert incident["culprits"][0]["frame"]["function"] == "work"
    assert "work" in [
        thread["frames"][2]["function"] for thread in incident["processes"][0]["threads"]
    ]


def test_run_records_the_ports_that_its_orphans_held(sandbox):
    job = """
        import multiprocessing, os, socket, threading
        server = socket.create_server(("127.0.0.1", 0))
        multiprocessing.Process(target=threading.Event().wait).start()
        print(server.getsockname()[1], flush=True)
        os._exit(0)
    """
    port = int(sandbox.run(*RUN, sys.executable, sandbox.write("job.py", job)).stdout)
    [incident] = sandbox.incidents("orphans")
    assert incident["processes"][0]["ports"] == [port]
    assert f"port {port}" in incident["summary"]


def test_a_deadline_holds_for_a_test_that_keeps_starting_programs(sandbox):
    sandbox.write("test_it.py", "import os\ndef test():\n  while True: os.system('sleep .1')")
    result = sandbox.run(HANGWATCH, "run", "--test-timeout=2", "--", "pytest")
    assert "1 failed" in result.stdout
    assert [incident["test"] for incident in sandbox.incidents()] == ["test_it.py::test"]


STUCK_CONTROLLER = """
    import hashlib, pathlib, time, warnings
    class Notice(UserWarning):
        __module__ = "stuck_import"
    def test_warns():
        warnings.warn(Notice("The controller imports my module to show this."))
        while not pathlib.Path("working").exists():
            time.sleep(0.01)
    def test_prints_more_than_a_pipe_holds():
        print("x" * 1_000_000)
    def test_works():
        pathlib.Path("working").touch()
        digest = b""
        while True:
            digest = hashlib.sha256(digest).digest()
    def test_waits_its_turn():
        pass
"""


def test_a_working_worker_does_not_hide_a_controller_that_stopped_reading_another(sandbox):
    sandbox.write("stuck_import.py", "import threading\nthreading.Event().wait()")
    suite = sandbox.write("test_it.py", STUCK_CONTROLLER)
    run = (HANGWATCH, "run", "--stall-timeout", "3", "--on-stall", "report", "--")
    sandbox.start(*run, sys.executable, "-m", "pytest", "-n", "2", suite)
    (incident,) = wait_for(sandbox.incidents, "the incident")
    assert incident["test"] == "test_it.py::test_prints_more_than_a_pipe_holds"
    assert "stuck_import.py:2" in incident["summary"]
    roles = {process["pid"]: process["role"] for process in incident["processes"]}
    assert [roles[culprit["pid"]] for culprit in incident["culprits"]] == ["controller"]
