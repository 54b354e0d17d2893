"""Reading real processes."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import sys

import pytest
from hypothesis import given, settings, strategies

from hangwatch.linux import procfs, sockets
from hangwatch.linux.table import ProcessTable
from hangwatch.observe.dumps import parse_dump
from hangwatch.observe.frames import MAX_FRAMES
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.model import ProcessSample
from hangwatch.observe.origin import ci_job, read_origin
from hangwatch.observe.polling import parse_trace, trace_thread
from hangwatch.observe.process import ProcessReader
from hangwatch.observe.stacks import read_stack
from hangwatch.observe.strays import find_strays
from tests.processes import blocked_in, sample, start
from tests.support import wait_for

seeded = settings(derandomize=True, database=None, deadline=None)


def interpreters():
    """Ours, the system's, which has its own `environ`, and the oldest and newest at hand."""
    pyenv = os.environ.get("PYENV_ROOT", os.path.expanduser("~/.pyenv"))
    found = [sys.executable, shutil.which("python3", path="/usr/bin")]
    for version in ("3.8", "3.10", "3.12", "3.13"):
        found += glob.glob(f"{pyenv}/versions/{version}.*/bin/python")[:1]
    return [python for python in found if python]


@pytest.mark.parametrize("python", interpreters())
def test_threads_and_variables_in_any_python(sandbox, python):
    job = start(
        sandbox,
        """
        import os, threading
        os.environ.update(RANK="3", SECRET="x")
        forever = threading.Event().wait
        threading.Thread(target=forever, name="logger", daemon=True).start()
        worker = threading.Thread(target=forever, name="worker")
        worker.start()
        print(flush=True)
        worker.join()
    """,
        python,
    )

    def joining():
        threads = read_stack(sample(job.pid), native=False, deadline=60).threads
        return threads[0].joins and {thread.name: thread for thread in threads}

    threads = wait_for(joining, "the join")
    assert threads["MainThread"].tid == job.pid
    assert threads["MainThread"].joins == threads["worker"].tid
    assert (threads["logger"].daemon, threads["worker"].daemon) == (True, False)
    assert sample(job.pid).variables == {"RANK": "3"}


def test_variables_survive_setproctitle(sandbox):
    job = start(
        sandbox,
        """
        import os, setproctitle
        setproctitle.setproctitle("renamed")
        os.environ["PYTEST_CURRENT_TEST"] = "t.py::test_x (call)"
        print(flush=True)
        input()
    """,
    )
    seen = sample(job.pid)
    assert (seen.argv, seen.variables) == (
        ("renamed",),
        {"PYTEST_CURRENT_TEST": "t.py::test_x (call)"},
    )


def test_a_hostile_name_is_only_a_name(sandbox):
    job = start(
        sandbox,
        r"""
        with open("/proc/self/comm", "wb") as name:
            name.write(b") R 1 (\n\xff")
        print(flush=True)
        input()
    """,
    )
    stat = procfs.stat(job.pid)
    assert (stat.name, stat.ppid) == (") R 1 (\n\ufffd", os.getpid())


def test_a_zombie_with_live_threads_is_alive(sandbox):
    job = start(
        sandbox,
        """
        import ctypes, threading
        threading.Thread(target=input).start()
        print(flush=True)
        ctypes.CDLL(None).pthread_exit(None)
    """,
    )
    wait_for(lambda: procfs.stat(job.pid).state == "Z")
    assert not procfs.stat(job.pid).exited
    assert len(sample(job.pid).threads) == 1


@pytest.mark.parametrize(
    ("wait", "call"),
    [
        ("time.sleep(1000)", "sleep"),
        ("threading.Event().wait(1000)", "futex"),
        ("select.select([0], [], [], 1000)", "poll"),
        ("p = select.poll(); p.register(0); p.poll(1000_000)", "poll"),
        ("p = select.epoll(); p.register(0); p.poll(1000)", "poll"),
    ],
)
def test_a_timeout_is_read_also_after_a_pause(sandbox, wait, call):
    job = start(sandbox, f"import select, threading, time\nprint(flush=True)\n{wait}")
    assert 800 < blocked_in(job.pid, call).timeout <= 1000
    job.send_signal(signal.SIGSTOP)
    wait_for(lambda: procfs.stat(job.pid).state == "T")
    job.send_signal(signal.SIGCONT)
    assert 800 < blocked_in(job.pid, call).timeout <= 1000


def test_a_very_deep_stack_is_cut(sandbox):
    job = start(
        sandbox,
        """
        def down(n):
            return down(n - 1) if n else (print(flush=True), input())
        down(900)
    """,
    )
    [thread] = read_stack(sample(job.pid), native=False, deadline=60).threads
    assert len(thread.frames) == MAX_FRAMES + 1
    assert thread.frames[-1].function == "<module>"
    assert "frames cut" in thread.frames[MAX_FRAMES // 2].function


def test_tracing_finds_the_polled_path_and_loses_no_signal(sandbox):
    job = start(
        sandbox,
        """
        import os, signal, time
        handled = []
        signal.signal(signal.SIGUSR1, lambda *_: handled.append(1))
        print(flush=True)
        sent = 0
        while not os.path.exists("stop"):
            os.kill(os.getpid(), signal.SIGUSR1)
            sent += 1
            time.sleep(0.01)
        raise SystemExit(sent != len(handled))
    """,
    )
    probes = wait_for(lambda: trace_thread(job.pid, job.pid).probes, "a trace")
    assert [(probe.target, probe.succeeded) for probe in probes] == [
        (f"{sandbox.folder}/stop", False)
    ]
    sandbox.write("stop", "")
    assert job.wait() == 0


def test_tracing_follows_a_loop_round_all_its_files_and_knows_their_folder(sandbox):
    job = start(
        sandbox,
        """
        import itertools, os, time
        os.mkdir("inbox")
        inbox = os.open("inbox", os.O_RDONLY)
        print(flush=True)
        for number in itertools.cycle(range(12)):
            os.access(str(number), os.F_OK, dir_fd=inbox)
            time.sleep(0.001)
    """,
    )
    files = {f"{sandbox.folder}/inbox/{number}" for number in range(12)}
    wait_for(
        lambda: {probe.target for probe in trace_thread(job.pid, job.pid).probes} == files,
        "a trace with every file",
    )


@pytest.mark.parametrize(
    ("call", "is_visit", "is_change"),
    [
        ("os.stat('absent.py')", True, False),
        ("os.mkdir('taken')", True, False),
        ("open('made', 'w').close()", True, True),
        ("os.chmod('taken', 0o700)", False, True),
        ("os.mkdir('absent/new')", False, False),
        ("open('absent/new', 'x')", False, False),
        ("os.stat('/proc/1')", False, False),
    ],
)
def test_a_trace_tells_visits_from_changes_and_failed_tries(sandbox, call, is_visit, is_change):
    job = start(
        sandbox,
        f"""
        import contextlib, os, time
        os.mkdir("taken")
        print(flush=True)
        while True:
            with contextlib.suppress(OSError):
                {call}
            time.sleep(0.01)
    """,
    )
    traces = (trace_thread(job.pid, job.pid) for _ in range(20))
    trace = next(trace for trace in traces if trace.probes or trace.changed)
    assert (bool(trace.visited), bool(trace.changed)) == (is_visit, is_change)


def test_a_trace_follows_an_event_loop_from_a_new_connection_to_its_request(sandbox):
    job = start(
        sandbox,
        """
        import asyncio, socket, threading, time
        listener = socket.create_server(("127.0.0.1", 0))
        def call():
            while True:
                with socket.create_connection(listener.getsockname()) as connection:
                    connection.sendall(b"request")
                time.sleep(0.3)
        async def serve():
            server = await asyncio.start_server(lambda reader, _: reader.read(), sock=listener)
            threading.Thread(target=call).start()
            print(flush=True)
            while server.is_serving():
                await asyncio.sleep(0.05)
        asyncio.run(serve())
    """,
    )
    traces = (trace_thread(job.pid, job.pid, manner="as-it-retries") for _ in range(20))
    assert any(trace.accepted and trace.received for trace in traces)


def test_traffic_counts_unless_a_process_sends_it_to_itself(sandbox):
    job = start(
        sandbox,
        """
        import os, socket
        server = socket.create_server(("127.0.0.1", 0))
        own = socket.create_connection(server.getsockname())
        own_end = server.accept()
        own.sendall(bytes(5000))
        if os.fork() == 0:
            socket.create_connection(server.getsockname()).sendall(bytes(100))
            os._exit(0)
        other = server.accept()[0]
        other.recv(100)
        print(flush=True)
        input()
    """,
    )
    assert 100 <= sample(job.pid).net_bytes < 200


def test_traffic_that_light_samples_left_out_never_passes_for_recent(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = start(
            sandbox,
            f"""
            import socket
            peer = socket.create_connection({server.getsockname()})
            while True:
                print(flush=True)
                peer.recv(100)
        """,
        )
        peer, stat = server.accept()[0], procfs.stat(job.pid)
    with peer, contextlib.closing(ProcessReader(stat)) as reader:

        def after_100_bytes(lightly):
            peer.sendall(bytes(100))
            job.stdout.readline()
            return reader.sample(stat, stat.ppid, sockets.tcp_counters, lightly=lightly).net_bytes

        first, *later = map(after_100_bytes, (False, True, True, False, False))
    assert [count - first for count in later] == [0, 0, 0, 100]


def test_a_freeze_is_seen_once_the_process_rests_and_forgotten_when_it_runs(sandbox, monkeypatch):
    job = start(sandbox, "while True: print(flush=True); input()")
    with contextlib.closing(ProcessReader(stat := procfs.stat(job.pid))) as reader:

        def is_frozen():
            return reader.sample(procfs.stat(job.pid), stat.ppid, sockets.tcp_counters).frozen

        monkeypatch.setattr(procfs, "is_frozen", lambda pid: True)
        wait_for(is_frozen)
        monkeypatch.setattr(procfs, "is_frozen", lambda pid: False)
        assert is_frozen()
        job.stdin.write(b"\n")
        job.stdin.flush()
        job.stdout.readline()
        assert not is_frozen()


def test_a_fork_that_lost_its_parent_unseen_is_still_the_jobs(sandbox):
    job = start(
        sandbox,
        """
        import os, signal
        if os.fork() == 0:
            os.setsid()
            if daemon := os.fork():
                print(daemon, file=open("daemon", "w"), flush=True)
                os._exit(0)
            signal.pause()
        os.wait()
        print(flush=True)
        input()
    """,
    )
    sandbox.start("sleep", "1000")
    lineage = Lineage(procfs.stat(job.pid), ProcessTable())
    lineage.refresh()
    assert lineage.members.keys() == {job.pid, int(sandbox.await_file("daemon"))}


@seeded
@given(strategies.binary(max_size=80))
def test_rubbish_from_a_tool_or_proc_is_survived(data):
    process = ProcessSample(pid=os.getpid(), start=0, ppid=1, parent=1, name="x", state="S")
    assert procfs.parse_stat(data) is None
    assert parse_dump(process, data).threads == ()
    assert parse_trace(1, 1, data).probes == ()


def test_ci_jobs_are_recognised():
    github = {"GITHUB_RUN_ID": "7", "GITHUB_RUN_ATTEMPT": "2", "GITHUB_JOB": "unit"}
    github |= {"GITHUB_SERVER_URL": "https://github.com", "GITHUB_REPOSITORY": "a/b"}
    assert (ci_job(github).id, ci_job(github).url) == (
        "7/2/unit",
        "https://github.com/a/b/actions/runs/7",
    )
    assert (ci_job({"SLURM_JOB_ID": "9"}).system, ci_job({})) == ("slurm", None)


def test_a_later_neighbour_in_the_same_folder_is_no_stray_but_a_tests_daemon_is(sandbox):
    wrapper = sandbox.start("sh", "-c", "sleep 999 & echo $! >job; wait")
    root = procfs.stat(int(sandbox.await_file("job")))
    assert root.ppid == wrapper.pid
    sandbox.start("sleep", "999")
    sandbox.start("sleep", "999", start_new_session=True)
    daemon = sandbox.start("sleep", "999", env={"PYTEST_CURRENT_TEST": "t.py::t (setup)"})
    lineage, origin = Lineage(root, ProcessTable()), read_origin(root.pid)
    assert wait_for(lambda: list(find_strays(lineage, origin))) == [daemon.pid]
