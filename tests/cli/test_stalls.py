"""From a real stall to its incident and its ending."""

import json
import os
import shutil
import signal
import subprocess
import sys

import jsonschema
import pytest
import zmq

from benchmarks.accuracy.harness import Case, play
from tests.support import HANGWATCH, PATIENCE, is_running, wait_for

RUN = (HANGWATCH, "run", "--stall-timeout", "2")
BLOCKS = (sys.executable, "-c", "import threading; threading.Event().wait()")


def first_incident(sandbox, **expected):
    def matching():
        return [i for i in sandbox.incidents() if expected.items() <= i.items()]

    return wait_for(matching, f"an incident with {expected}")[0]


@pytest.mark.parametrize("mode", ["run", "attach"])
@pytest.mark.parametrize(
    "name",
    [
        "hung/test_xdist_forked_store_wait",
        "hung/filestore_rank0_died",
        "hung/torchrun_rank_starved_of_data",
        "hung/pipe_held_by_daemon",
        "healthy/rank0_preprocesses",
        "healthy/test_idle_workers",
    ],
)
def test_case(sandbox, name, mode):
    assert play(Case.named(name), mode, sandbox).faults == [], sandbox.output


@pytest.mark.parametrize("name", ["hung/stopped_rank", "hung/logs_while_polling_stale_lock"])
def test_case_that_needs_care_to_observe(sandbox, name):
    assert play(Case.named(name), "attach", sandbox).faults == [], sandbox.output


def test_the_incident_fits_its_schema_is_published_and_holds_no_secret(sandbox):
    job = sandbox.write(
        "job.py",
        """
        import os, threading
        def main(password=os.environ["DB_PASSWORD"] + "-local"):
            threading.Event().wait()
        main()
    """,
    )
    endpoint = f"ipc://{sandbox.folder}/bus"
    with zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
        subscriber.subscribe(b"incident.")
        subscriber.rcvtimeo, subscriber.linger = PATIENCE * 1000, 0
        subscriber.connect(endpoint)
        command = (sys.executable, job, "--api-key", "hunter2", "https://me:hunter2@host/")
        result = sandbox.run(
            *RUN, "--publish", endpoint, "--", *command, env={"DB_PASSWORD": "hunter2"}
        )
        first, last = subscriber.recv_multipart(), subscriber.recv_multipart()
    [path] = sandbox.incident_dir.iterdir()
    assert result.returncode == 124
    assert last == [b"incident.stall", path.read_bytes()]
    assert (json.loads(first[1])["status"], json.loads(first[1])["actions"]) == ("ending", [])
    assert "hunter2" not in path.read_text() + result.stderr
    assert "job.py:4" in result.stderr
    jsonschema.validate(json.loads(last[1]), json.loads(sandbox.run(HANGWATCH, "schema").stdout))


def test_the_incident_is_on_disk_before_the_first_signal(sandbox):
    job = sandbox.write(
        "job.py",
        """
        import glob, os, signal, threading
        def count_incidents(*_):
            print(len(glob.glob("*/*.json")), flush=True)
            os._exit(0)
        signal.signal(signal.SIGTERM, count_incidents)
        threading.Event().wait()
    """,
    )
    result = sandbox.run(*RUN, "--", sys.executable, job)
    assert (result.returncode, result.stdout) == (124, "1\n")


def test_an_incident_that_cannot_be_written_goes_to_standard_error(sandbox):
    result = sandbox.run(
        *RUN, "--", "sh", "-c", 'touch hangwatch-incidents; exec "$@"', "-", *BLOCKS
    )
    assert result.returncode == 124
    incident = json.JSONDecoder().raw_decode(result.stderr[result.stderr.index("{") :])[0]
    assert incident["processes"][0]["threads"][0]["frames"]


@pytest.mark.parametrize("mode", ["run", "attach"])
def test_forks_made_on_sigterm_are_ended_too(sandbox, mode):
    job = sandbox.write(
        "job.py",
        """
        import os, signal
        def flee(*_):
            if os.fork():
                os._exit(0)
            os.setsid()
        signal.signal(signal.SIGTERM, flee)
        while True:
            signal.pause()
    """,
    )
    options = ("--stall-timeout", "2", "--kill-grace", "1", "--on-stall", "kill")
    if mode == "run":
        result = sandbox.run(HANGWATCH, "run", *options, "--", sys.executable, job)
    else:
        result = sandbox.run(HANGWATCH, "attach", sandbox.start(sys.executable, job).pid, *options)
    assert result.returncode == 124
    assert sandbox.processes() == []
    assert len(sandbox.incidents()[0]["actions"]) > 1


def test_a_pool_that_outwaits_its_ended_ranks_is_the_same_incident(sandbox):
    job = sandbox.write(
        "job.py",
        """
        import multiprocessing, os, socket, threading
        def rank(number, port):
            os.environ.update(RANK=str(number), WORLD_SIZE="2")
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
            import torch.distributed as dist
            dist.init_process_group("gloo")
            dist.barrier() if number else threading.Event().wait()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        multiprocessing.get_context("fork").Pool(2).starmap(rank, [(0, port), (1, port)], 1)
    """,
    )
    assert sandbox.run(*RUN, "--", sys.executable, job).returncode == 124
    [incident] = sandbox.incidents()
    assert (incident["cause"], incident["culprits"][0]["rank"]) == ("collective-wait", 0)
    assert sandbox.processes() == []


def test_plain_pytest_without_the_plugin_outlives_a_stuck_child(sandbox):
    sandbox.write(
        "test_tool.py",
        f"""
        import subprocess
        def test_stuck():
            subprocess.run({BLOCKS!r}, check=True)
        def test_after():
            pass
    """,
    )
    result = sandbox.run(*RUN, "--", "pytest", "-p", "no:hangwatch")
    assert result.returncode == 1
    assert "1 failed, 1 passed" in result.stdout


def test_the_captured_output_is_in_the_incident(sandbox):
    sandbox.write(
        "test_talks.py",
        """
        import subprocess, threading
        def test_first():
            pass
        def test_stuck():
            subprocess.run("echo last words, $DEPLOY_TOKEN", shell=True)
            threading.Event().wait()
    """,
    )
    sandbox.run(*RUN, "--", "pytest", "-n", "1", env={"DEPLOY_TOKEN": "hunter2"})
    [incident] = sandbox.incidents()
    assert incident["output_tail"] == "last words, ***"
    [worker] = incident["workers"]
    assert (worker["name"], worker["test"]) == ("gw0", "test_talks.py::test_stuck")
    assert [test["test"] for test in worker["recent"]] == ["test_talks.py::test_first"]


def test_a_stall_that_clears_is_marked_recovered(sandbox):
    job = sandbox.start(sys.executable, "-c", "input()")
    attach = sandbox.start(HANGWATCH, "attach", job.pid, "--stall-timeout", "2")
    assert first_incident(sandbox, status="reported")["cause"] == "input-wait"
    job.communicate(b"go\n")
    assert (job.returncode, attach.wait()) == (0, 124)
    assert [(i["status"], i["revision"]) for i in sandbox.incidents()] == [("recovered", 2)]


def test_a_stall_that_only_stirs_stays_one_incident(sandbox):
    job = sandbox.start(sys.executable, "-c", "while True: input()")
    sandbox.start(HANGWATCH, "attach", job.pid, "--stall-timeout", "3")
    first_incident(sandbox, status="reported")
    job.stdin.write(b"\n")
    job.stdin.flush()
    assert first_incident(sandbox, revision=3)["status"] == "reported"
    assert len(sandbox.incidents()) == 1


def test_auto_spares_one_sleep(sandbox):
    sandbox.start(*RUN, "--", sys.executable, "-c", "import time; time.sleep(1000)")
    incident = first_incident(sandbox, status="reported")
    assert "one sleep" in incident["decision"]
    assert is_running(incident["culprits"][0]["pid"])


def test_auto_spares_a_wait_for_a_daemon(sandbox):
    serve = "import socket; s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1])"
    daemon = sandbox.start(sys.executable, "-uc", f"{serve}; input()", stdout=subprocess.PIPE)
    port = int(daemon.stdout.readline())
    ask = f"import socket; socket.create_connection(('127.0.0.1', {port})).recv(1)"
    sandbox.start(*RUN, "--", sys.executable, "-c", ask)
    incident = first_incident(sandbox, status="reported")
    assert f"pid {daemon.pid}, which is outside the job" in incident["decision"]
    assert f"127.0.0.1:{port}" in incident["summary"]


def test_an_outside_lock_holder_is_named_and_never_signalled(sandbox):
    lock = "import fcntl; f = open('build.lock', 'w'); fcntl.flock(f, fcntl.LOCK_EX)"
    lock += "; print(flush=True); input()"
    holder = sandbox.start(sys.executable, "-c", lock, stdout=subprocess.PIPE)
    holder.stdout.readline()
    assert (
        sandbox.run(*RUN, "--on-stall", "kill", "--", sys.executable, "-c", lock).returncode == 124
    )
    [incident] = sandbox.incidents()
    assert (incident["cause"], incident["culprits"][0]["pid"]) == ("lock-wait", holder.pid)
    assert holder.poll() is None


def test_a_kept_job_is_reported_once_and_stays(sandbox):
    job = sandbox.start(*BLOCKS, env={"HANGWATCH_KEEP": "1"})
    sandbox.start(HANGWATCH, "attach", job.pid, "--stall-timeout", "2", "--on-stall", "kill")
    incident = first_incident(sandbox, decision="not ended: it is on the keep list")
    assert incident["actions"] == [{"pid": job.pid, "signal": None, "outcome": "kept"}]
    assert job.poll() is None


def test_a_process_that_is_not_python_gets_its_state_and_the_reason(sandbox):
    assert sandbox.run(*RUN, "--", "sh", "-c", "mkfifo never; cat never; true").returncode == 124
    [incident] = sandbox.incidents()
    [cat] = [p for p in incident["processes"] if p["pid"] == incident["culprits"][0]["pid"]]
    assert (cat["command"], cat["state"]) == ("cat never", "sleeping")
    assert cat["unreadable"] == "not a Python process"


@pytest.mark.parametrize(
    ("py_spy", "reason"),
    [
        (None, "not installed"),
        ("echo '[{'", "could not be parsed"),
        ("kill -SEGV $$", "py-spy failed"),
        ("exec /bin/sleep 1000", "did not answer"),
    ],
)
def test_a_stall_is_found_without_stacks(sandbox, py_spy, reason):
    fake = py_spy and sandbox.write("py-spy", f"#!/bin/sh\n{py_spy}\n")
    if fake:
        fake.chmod(0o755)
    watcher = sandbox.write(
        "watcher.py",
        f"""
        from hangwatch.linux import tools
        tools.py_spy_path = lambda: {fake and str(fake)!r}
        from hangwatch.observe.stacks import StackReader
        StackReader.read_states = lambda *_: None  # As for an interpreter that it does not know.
        from hangwatch.cli.main import main
        main()
    """,
    )
    result = sandbox.run(sys.executable, watcher, *RUN[1:], "--", *BLOCKS)
    assert result.returncode == 124
    assert reason in sandbox.incidents()[0]["processes"][0]["unreadable"]
    assert ("pip install py-spy" in result.stderr) == (py_spy is None)
    assert sandbox.processes() == []


def test_once_prints_stacks_and_a_verdict_and_ends_nothing(sandbox):
    job = sandbox.start(
        sys.executable, sandbox.write("job.py", "import queue\nqueue.Queue().get()")
    )
    result = sandbox.run(HANGWATCH, "attach", job.pid, "--once", "--on-stall", "kill")
    assert result.returncode == 124
    assert "queue.Queue().get()" in result.stdout
    assert job.poll() is None


def test_once_on_a_working_job(sandbox):
    job = sandbox.start(sys.executable, sandbox.write("job.py", "n = 0\nwhile True: n += 1"))
    result = sandbox.run(HANGWATCH, "attach", job.pid, "--once")
    assert result.returncode == 0
    assert "no stall" in result.stdout
    assert "job.py" in result.stdout
    assert not sandbox.incident_dir.exists()


def test_attach_leaves_quietly_when_told_to(sandbox):
    job = sandbox.start(*BLOCKS)
    attach = sandbox.start(HANGWATCH, "attach", job.pid, "--stall-timeout", "2")
    first_incident(sandbox)
    attach.send_signal(signal.SIGTERM)
    assert (attach.wait(), job.poll()) == (124, None)


def test_doctor_passes_here_and_names_what_fails(sandbox):
    assert sandbox.run(HANGWATCH, "doctor").returncode == 0
    result = sandbox.run(HANGWATCH, "doctor", "--incident-dir", "/proc/x")
    assert result.returncode == 1
    assert "FAIL incident folder" in result.stdout


@pytest.fixture
def as_nobody(sandbox):
    """The right to read is kept, since the interpreter may be in root's home."""
    if os.getuid() != 0 or not shutil.which("setpriv"):
        pytest.skip("changing user takes root and setpriv")
    os.chown(sandbox.folder, 65534, 65534)
    reading = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
    return ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *reading)


def test_an_ordinary_user_gets_the_whole_verdict(sandbox, as_nobody):
    case = Case.named("hung/chatty_store_wait")
    environment = case.environment(sandbox, plugin=False) | {"ZOO_TRUTH": ""}
    sandbox.run(*as_nobody, HANGWATCH, "run", *case.flags, "--", *case.job, env=environment)
    [incident] = sandbox.incidents()
    assert (incident["cause"], incident["culprits"][0]["rank"]) == ("store-wait", 1)
    assert (incident["job"]["uid"], incident["status"]) == (65534, "ended")
    assert sandbox.run(*as_nobody, HANGWATCH, "doctor").returncode == 0


def test_another_users_process_is_refused(sandbox, as_nobody):
    result = sandbox.run(*as_nobody, HANGWATCH, "attach", sandbox.start(*BLOCKS).pid)
    assert result.returncode == 125
    assert "belongs to another user" in result.stderr
