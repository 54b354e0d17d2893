"""The agent finds jobs by itself, and reports each hang once."""

import json
import re
import socket
import sys

import pytest

from tests.agent.machine import UNSHARE, as_user, needs_namespace, pids_of
from tests.support import wait_for

STUCK = ("pytest", "-q", "stuck_suite.py")
TEST = "stuck_suite.py::test_stuck"
SLOW = "import time\ndef test_slow():\n    for step in range(1000):\n        time.sleep(0.2)"


def github(run_id):
    return {
        "GITHUB_RUN_ID": run_id,
        "GITHUB_RUN_ATTEMPT": "1",
        "GITHUB_JOB": "unit",
        "GITHUB_SERVER_URL": "https://git.example",
        "GITHUB_REPOSITORY": "team/repo",
    }


def is_stalled(job):
    return any(unit["stalled"] for unit in job["units"])


def test_a_stuck_test_is_ended_and_the_suite_goes_on(machine):
    machine.start_agent("--stall-timeout", "3", "--on-stall", "kill")
    # A CI step's shell becomes pytest only after a while.
    step = "read line; exec pytest -q -n 2 stuck_suite.py"
    run = machine.start("sh", "-c", step, env=github("5"))
    assert machine.status()["jobs"] == []
    run.stdin.close()
    assert run.wait(120) == 1
    assert "1 failed, 1 passed" in machine.sandbox.output
    (incident,) = machine.await_incidents("stall", status="ended")
    assert (incident["test"], incident["job"]["pid"]) == (TEST, machine.pid("first"))
    assert incident["job"]["ci"]["url"] == "https://git.example/team/repo/actions/runs/5"


@pytest.mark.parametrize(
    ("flags", "reason"),
    [(["--dry-run"], "a dry run"), (["--max-kills-per-minute", "0"], "max-kills-per-minute")],
)
def test_a_dry_run_and_the_fuse_end_nothing(machine, flags, reason):
    machine.start_agent("--stall-timeout", "2", "--on-stall", "kill", "--orphan-grace", "0", *flags)
    machine.start(*STUCK, run="stuck")
    orphans = machine.make_orphans()
    for kind in ("stall", "orphans"):
        (incident,) = machine.await_incidents(kind)
        assert incident["status"] == "reported"
        assert reason in incident["decision"]
    machine.await_job(machine.pid("test", "stuck"), is_stalled)
    assert all(map(machine.is_running, orphans))


def test_ranks_started_one_by_one_are_one_job(machine):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    machine.start_agent("--stall-timeout", "4")
    for rank in "01":
        machine.start(sys.executable, "ranks.py", env=meeting | {"RANK": rank, "WORLD_SIZE": "2"})
    ranks = machine.pid("rank0"), machine.pid("rank1")
    (incident,) = machine.await_incidents("stall")
    assert (incident["cause"], pids_of(incident)) == ("store-wait", set(ranks))
    assert [(c["pid"], c["rank"]) for c in incident["culprits"]] == [(ranks[0], 0)]
    assert len(machine.status()["jobs"]) == 1
    shown = machine.run("hangwatch", "status").stdout
    assert "STALLED" in shown and "ranks 0, 1" in shown
    assert "last progress: " in shown


def test_status_gives_the_pace_of_a_slow_job(machine):
    machine.start_agent()
    machine.start("pytest", machine.sandbox.write("test_slow.py", SLOW))
    pace = re.compile(r"pace: step \d+ of 1,000, [\d.]+s each, about \d minutes left.* test_slow")
    wait_for(lambda: pace.search(" ".join(machine.run("hangwatch", "status").stdout.split())))


def test_the_timeout_ends_a_slow_job(machine):
    machine.start_agent("--on-stall", "auto", "--timeout", "10")
    machine.start("pytest", machine.sandbox.write("test_slow.py", SLOW))
    (incident,) = machine.await_incidents("stall", status="ended")
    assert (incident["cause"], incident["test"]) == ("job-timeout", "test_slow.py::test_slow")


def test_what_run_or_attach_covers_is_not_reported_again(machine):
    elsewhere = ("--incident-dir", "elsewhere", "--stall-timeout", "1000")
    machine.start("hangwatch", "run", *elsewhere, "--", *STUCK, run="wrapped")
    machine.start(*STUCK, run="attached")
    covered = [machine.pid("test", "wrapped"), machine.pid("test", "attached")]
    machine.start("hangwatch", "attach", *elsewhere, covered[1], run="attach")
    watchers = [machine.pid("first", "wrapped"), machine.pid("first", "attach")]
    machine.start_agent("--stall-timeout", "2")
    for job, watcher in zip(covered, watchers, strict=True):
        machine.await_job(job, lambda job, watcher=watcher: job["covered_by"] == watcher)
    # The variable alone proves nothing.
    machine.start(*STUCK, env={"HANGWATCH_WATCHER": str(watchers[0])})
    (incident,) = machine.await_incidents("stall")
    assert incident["job"]["pid"] == machine.pid("test")

    machine.kill(*watchers)
    jobs = [incident["job"]["pid"] for incident in machine.await_incidents("stall", 3)]
    assert sorted(jobs) == sorted([*covered, machine.pid("test")])


def test_a_script_that_calls_pytest_is_found(machine):
    machine.start_agent()
    machine.start(sys.executable, "-c", "import pytest; pytest.main(['stuck_suite.py'])")
    machine.await_job(machine.pid("test"), lambda job: TEST in [u["test"] for u in job["units"]])


@needs_namespace
def test_a_job_in_a_container_is_watched_and_reaped(machine):
    machine.start_agent("--stall-timeout", "3", "--orphan-grace", "1")
    machine.start(*UNSHARE, sys.executable, "reaper.py", *STUCK, "--forked", "-n", "1")
    (stall,) = machine.await_incidents("stall")
    (culprit,) = stall["culprits"]
    assert stall["test"] == TEST
    assert culprit["frame"]["function"] == "stay"
    assert culprit["pid"] != machine.pid("test")
    machine.kill(stall["job"]["pid"])
    machine.await_end([culprit["pid"]])
    assert culprit["pid"] in pids_of(*machine.await_incidents("orphans", status="ended"))


def test_a_killed_agent_repeats_nothing_and_forgets_nothing(machine):
    """Nothing but remembered ancestry says that this rank had a launcher."""
    rank = "import marks, os; os.environ['RANK'] = '1'; marks.stay('rank')"
    machine.sandbox.write(
        "test_ranks.py",
        f"""
        import subprocess, sys
        def test_rank():
            subprocess.run([sys.executable, "-c", {rank!r}], env={{}}, start_new_session=True)
        """,
    )
    flags = ("--stall-timeout", "2", "--orphan-grace", "0")
    agent = machine.start_agent(*flags, "--on-orphan", "report")
    machine.start("pytest", "-q", "test_ranks.py")
    machine.start(*STUCK, run="stuck")
    rank_pid, reported = machine.pid("rank"), machine.make_orphans("early")
    before = machine.await_incidents("stall", 2) + machine.await_incidents("orphans")
    state = machine.sandbox.incident_dir / ".agent-state"
    wait_for(lambda: str(rank_pid) in json.loads(state.read_text())["roster"]["members"])
    assert json.loads(state.read_text())["format_version"] == 1
    machine.kill(agent)
    machine.kill(machine.pid("first"))
    assert pids_of(*machine.reap("--dry-run", "--incident-dir", "elsewhere")) == set(reported)

    agent = machine.start_agent(*flags, "--on-orphan", "report")
    machine.await_job(machine.pid("test", "stuck"), is_stalled)
    orphans = machine.await_incidents("orphans", 2)
    assert machine.sandbox.incidents("stall") + orphans[:1] == before
    assert (pids_of(orphans[1]), orphans[1]["job"]["pid"]) == ({rank_pid}, machine.pid("first"))
    # `reap` learns from a running agent.
    rehearsed = machine.reap("--dry-run", "--incident-dir", "elsewhere")
    assert pids_of(*rehearsed) == {*reported, rank_pid}
    machine.kill(agent)

    machine.start_agent(*flags, "--on-stall", "kill")
    ended = machine.await_incidents("stall", 1, "ended")
    ended += machine.await_incidents("orphans", 2, "ended")
    assert {i["id"] for i in ended} < {i["id"] for i in before + orphans}
    assert len(list(machine.sandbox.incident_dir.glob("*.json"))) == 4


def test_sighup_reloads_and_a_bad_file_changes_nothing(machine):
    config = machine.sandbox.write("agent.toml", "stall-timeout = '1h'")
    agent = machine.start_agent("--config", config)
    machine.start(*STUCK)
    assert machine.await_job(job := machine.pid("test"))["stall_timeout"] == 3600

    config.write_text("stall-timeout = 1\n[[rule]]\ncommand = 'x'\non-stal = 'kill'")
    machine.signal("HUP", agent)
    machine.await_log("rule 1: unknown key 'on-stal'; did you mean on-stall?")
    assert machine.await_job(job)["stall_timeout"] == 3600

    config.write_text("stall-timeout = '1h'\n[[rule]]\ncommand = 'stuck_'\nstall-timeout = 2")
    machine.signal("HUP", agent)
    assert machine.await_incidents("stall")[0]["test"] == TEST


def test_collect_tells_the_legs_of_a_matrix_apart(machine):
    def leg(name):
        return github("1") | {"RUNNER_TRACKING_ID": name}

    def collected(name):
        machine.run("hangwatch", "collect", f"of-{name}", env=leg(name))
        files = (machine.folder / f"of-{name}").iterdir()
        return {json.loads(path.read_text())["job"]["pid"] for path in files}

    machine.start_agent("--stall-timeout", "2")
    for name in ("github_a", "github_b"):
        machine.start(*STUCK, run=name, env=leg(name))
    machine.await_incidents("stall", 2)
    first, second = machine.pid("test", "github_a"), machine.pid("test", "github_b")
    wait_for(lambda: collected("0") == {first, second}, "both, for a step that hides its leg")
    assert (collected("github_a"), collected("github_b")) == ({first}, {second})


@needs_namespace
def test_users_see_and_collect_only_their_own(machine):
    del machine.sandbox.environment["HANGWATCH_INCIDENT_DIR"]
    machine.start_agent("--stall-timeout", "2")
    jobs = {}
    for uid, run_id in ((1234, "1"), (1234, "2"), (4321, "1")):
        run = f"job{uid}-{run_id}"
        machine.start(*as_user(uid), *STUCK, "-s", "--noconftest", run=run, env=github(run_id))
        jobs[uid, run_id] = machine.pid("test", run)
    # Another user cannot switch the watching off.
    pretence = "import marks; marks.stay('pretender')"
    machine.sandbox.write("hangwatch", pretence)
    machine.start(*as_user(4321), sys.executable, "hangwatch", "attach", jobs[1234, "1"])
    machine.pid("pretender")
    stored = machine.root / "var/lib/hangwatch"
    wait_for(lambda: len(list(stored.glob("*.json"))) == 3)
    assert machine.await_job(jobs[1234, "1"])["covered_by"] is None
    assert all(path.stat().st_mode & 0o077 == 0 for path in (stored, *stored.iterdir()))

    def seen(*prefix):
        return {job["job"]["pid"] for job in machine.status(*prefix)["jobs"]}

    def collected(name, *prefix, env=None):
        result = machine.run(*prefix, "hangwatch", "collect", f"/run/{name}", env=env)
        assert result.returncode == 0, result.stderr
        files = list((machine.root / "run" / name).iterdir())
        assert all(path.read_bytes() == (stored / path.name).read_bytes() for path in files)
        return {json.loads(path.read_text())["job"]["pid"] for path in files}

    assert seen() == collected("root") == set(jobs.values())
    assert seen(*as_user(4321)) == collected("other", *as_user(4321)) == {jobs[4321, "1"]}
    assert collected("one", *as_user(1234), env=github("1")) == {jobs[1234, "1"]}
    assert collected("none", *as_user(1234), env=github("9")) == set()
