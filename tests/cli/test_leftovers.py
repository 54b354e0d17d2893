"""What a job leaves behind, when it ends by itself and when it is cancelled."""

import json
import os
import signal
import sys

import pytest

from tests.support import HANGWATCH, is_running, wait_for

LEAVES_PROCESSES = """
    import json, os, subprocess, sys

    def start(*words, **variables):
        code = "import signal; print(flush=True); signal.pause()"
        child = subprocess.Popen([sys.executable, "-c", code, *words], env=os.environ | variables,
                                 stdout=subprocess.PIPE, start_new_session=True)
        child.stdout.readline()
        return child.pid

    pids = {
        "rank": start(RANK="0", WORLD_SIZE="3"),
        "kept rank": start(RANK="1", WORLD_SIZE="3", HANGWATCH_KEEP="1"),
        "matching rank": start("precious", RANK="2", WORLD_SIZE="3"),
        "server": start("serve"),
    }
    print(json.dumps(pids), file=open("pids", "w"), flush=True)
    sys.stdin.read()
"""


def start_leaving(sandbox, *options):
    job = sandbox.write("job.py", LEAVES_PROCESSES)
    run = sandbox.start(HANGWATCH, "run", "--keep", "prec.ous", *options, "--", sys.executable, job)
    return run, json.loads(sandbox.await_file("pids"))


def alive(pids):
    return {name for name, pid in pids.items() if is_running(pid)}


def test_ranks_are_ended_and_a_server_is_only_listed(sandbox):
    run, pids = start_leaving(sandbox)
    run.stdin.close()
    assert run.wait() == 0
    assert alive(pids) == {"kept rank", "matching rank", "server"}
    [incident] = sandbox.incidents("orphans")
    assert incident["cause"] is None
    assert [(p["pid"], p["rank"]) for p in incident["processes"]] == [(pids["rank"], 0)]
    assert incident["processes"][0]["threads"][0]["frames"]
    assert incident["actions"] == [{"pid": pids["rank"], "signal": "SIGTERM", "outcome": "exited"}]
    assert pids["server"] in [process["pid"] for process in incident["leftovers"]]


def test_orphans_can_be_only_reported(sandbox):
    run, pids = start_leaving(sandbox, "--on-orphan", "report")
    run.stdin.close()
    assert run.wait() == 0
    assert alive(pids) == pids.keys()
    assert [incident["status"] for incident in sandbox.incidents("orphans")] == ["reported"]


def test_cancelling_clears_all_but_the_keep_list(sandbox):
    run, pids = start_leaving(sandbox)
    run.terminate()
    assert run.wait() == 143
    assert alive(pids) == {"kept rank", "matching rank"}


def test_a_server_alone_makes_no_incident(sandbox):
    result = sandbox.run(HANGWATCH, "run", "--", "sh", "-c", "setsid sleep 1000 >&- 2>&- & echo $!")
    assert is_running(int(result.stdout))
    assert f"left running: pid {int(result.stdout)} (sleep 1000)" in result.stderr
    assert not sandbox.incident_dir.exists()


def test_a_killed_controller_leaves_no_worker(sandbox):
    sandbox.write(
        "test_stuck.py",
        """
        import multiprocessing, os, signal, time
        def test_stuck():
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                pool.apply(os.getpid)
                print("x", file=open("ready", "w"), flush=True)
                pool.apply(time.sleep, [1000])
    """,
    )
    script = "pytest --forked -n 1 & read line; kill -KILL $!"
    run = sandbox.start(HANGWATCH, "run", "--", "sh", "-c", script)
    sandbox.await_file("ready")
    run.stdin.close()
    assert run.wait() == 0
    assert sandbox.processes() == []
    [incident] = sandbox.incidents("orphans")
    assert incident["test"] == "test_stuck.py::test_stuck"
    assert "forked-test" in {process["role"] for process in incident["processes"]}


def test_a_passing_test_is_named_as_the_source_of_what_it_left(sandbox):
    sandbox.write(
        "test_leaks.py",
        """
        import subprocess
        def test_leaks():
            subprocess.Popen(["sleep", "1000"])
        def test_after():
            pass
    """,
    )
    run = sandbox.start(HANGWATCH, "run", "--", "pytest")
    assert run.wait() == 0
    assert "(sleep 1000), started by test_leaks.py::test_leaks" in sandbox.output


@pytest.mark.parametrize("to_group", [False, True])
def test_cancelling_a_quiet_job_records_its_stacks(sandbox, to_group):
    job = sandbox.write(
        "job.py",
        """
        import signal, threading
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        threading.Event().wait()
    """,
    )
    watcher = sandbox.write(
        "tells_when_quiet.py",
        """
        from hangwatch.cli.main import main
        from hangwatch.watch.watcher import Watcher
        look = Watcher.look
        def tell(self, *arguments):
            look(self, *arguments)
            print("x", file=open("quiet", "w"), flush=True)
        Watcher.look = tell
        main()
    """,
    )
    run = sandbox.start(
        sys.executable, watcher, "run", "--", sys.executable, job, start_new_session=True
    )
    sandbox.await_file("quiet")
    (os.killpg if to_group else os.kill)(run.pid, signal.SIGTERM)
    assert run.wait() == 143
    assert sandbox.processes() == []
    [incident] = sandbox.incidents()
    assert incident["culprits"][0]["frame"]["line"] == 4
    assert incident["decision"] == "ended: the job was cancelled by SIGTERM"
    assert [action["signal"] for action in incident["actions"]] == ["SIGKILL"]


def test_cancelling_a_busy_job_is_no_stall(sandbox):
    run = sandbox.start(HANGWATCH, "run", "--", "sh", "-c", "echo x >ready; while :; do :; done")
    sandbox.await_file("ready")
    run.send_signal(signal.SIGHUP)
    assert run.wait() == 129
    wait_for(lambda: not sandbox.processes())
    assert sandbox.incidents() == []
