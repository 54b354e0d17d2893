"""Real jobs die, and their workers go while everything that only looks like them stays."""

import json
import sys

import pytest

from tests.agent.machine import as_user, needs_namespace, pids_of
from tests.support import wait_for

POOL_RUN = ("pytest", "-q", "--forked", "-n", "2", "pool_suite.py")
CI = {"CI_JOB_ID": "77", "CI_JOB_URL": "https://ci.example/jobs/77"}
RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2", "MASTER_PORT": "29999"}


def stay(name):
    return f"{sys.executable} -c \"import marks; marks.stay('{name}')\""


def start_pool_run(machine, run):
    """Below a subreaper, so that its orphans' parent is not PID 1."""
    machine.start(sys.executable, "reaper.py", *POOL_RUN, run=run, env=CI)
    machine.pid("rank0", run), machine.pid("rank1", run)
    controller = machine.parent(machine.parent(machine.pid("test", run)))
    return controller, machine.tree(controller)


def write_launcher(machine):
    """An mpirun with one rank."""
    rank = f"OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 {stay('launched')}"
    machine.sandbox.write("launch", f"{rank} & wait")
    script = "#!/bin/bash\nexec -a mpirun sh launch\n"
    machine.sandbox.write("mpirun", script).chmod(0o755)


def start_look_alikes(machine):
    write_launcher(machine)
    title = "import marks, setproctitle as s; s.setproctitle('[pytest-xdist running] t.py::t')"
    machine.start("sh", "-c", "nohup ./mpirun &", run="alike")
    machine.start("sh", "-c", f"nohup {stay('by-hand')} &", run="alike", env=RANK)
    machine.start(
        "sh", "-c", f"{sys.executable} -c \"{title}; marks.stay('title')\" &", run="alike"
    )
    machine.start(sys.executable, "remote_controller.py", run="alike")
    machine.start(sys.executable, "daemon.py", run="alike")
    names = ("launched", "by-hand", "title", "socket-worker", "pipe-worker", "daemon", "child")
    pids = {machine.pid(name, "alike") for name in names}
    return pids | {machine.parent(machine.pid("launched", "alike"))}


@pytest.mark.parametrize("agent_starts", ["before", "after"])
def test_every_orphan_goes_and_nothing_else(machine, agent_starts):
    if agent_starts == "before":
        machine.start_agent("--orphan-grace", "1")
    innocent = start_look_alikes(machine) | start_pool_run(machine, "twin")[1]
    controller, doomed = start_pool_run(machine, "run")
    innocent.add(kept := machine.pid("kept"))
    if agent_starts == "before":
        machine.await_job(controller)
    machine.kill(controller)
    if agent_starts == "after":
        machine.start_agent("--orphan-grace", "1")

    machine.await_end(doomed - {kept})
    (incident,) = machine.await_incidents("orphans", status="ended")
    wait_for(lambda: not machine.status()["orphans"], "the last orphan")
    assert [pid for pid in innocent if not machine.is_running(pid)] == []
    assert len(machine.sandbox.incidents("orphans")) == 1
    named = {machine.pid(name) for name in ("test", "rank0", "rank1", "helper")}
    assert named <= pids_of(incident) <= doomed - {kept}
    assert incident["test"] == "pool_suite.py::test_stuck"
    ci = {"system": "gitlab", "id": "77", "url": CI["CI_JOB_URL"], "leg": None}
    assert incident["job"]["ci"] == ci
    assert all(p["orphan_reason"] and p["memory_bytes"] for p in incident["processes"])
    rank = next(p for p in incident["processes"] if p["pid"] == machine.pid("rank1"))
    assert (rank["rank"], rank["ports"]) == (1, [machine.pid("port1")])
    assert "be_rank" in [frame["function"] for frame in rank["threads"][0]["frames"]]
    # The resource tracker had its turn, and nothing else was deleted.
    assert not (machine.root / "dev/shm" / machine.mark("memory")).exists()
    locks = [machine.folder / f"{machine.pid(name)}.lock" for name in ("rank0", "rank1")]
    assert incident["left_files"] == sorted(map(str, locks))
    assert all(lock.exists() for lock in locks)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_reap_needs_no_agent(machine, method):
    twin = machine.tree(machine.start_children(method, "twin")[0])
    parent, *children = machine.start_children(method)
    assert machine.reap() == []
    doomed = machine.tree(parent) - {parent}
    machine.kill(parent)

    (rehearsed,) = machine.reap("--dry-run")
    assert {(a["pid"], a["outcome"]) for a in rehearsed["actions"]} == {
        (pid, "dry-run") for pid in doomed
    }
    assert machine.reap("--keep", "children.py|multiprocessing") == []
    assert all(map(machine.is_running, doomed))
    result = machine.run("hangwatch", "reap")
    assert all(f"ended: pid {pid} " in result.stdout for pid in children)
    assert not any(map(machine.is_running, doomed))
    assert all(map(machine.is_running, twin))


@pytest.mark.parametrize("title", [[], ["engine::worker"]], ids=["plain", "retitled"])
def test_spawned_children_below_a_reaper_that_shares_their_log(machine, title):
    script = '"$@" 2>&1 | cat'
    command = (sys.executable, "reaper.py", sys.executable, "children.py", "spawn", *title)
    machine.start("sh", "-c", script, "sh", *command)
    parent, *children = (machine.pid(name) for name in ("parent", "child0", "child1"))
    doomed = machine.tree(parent) - {parent}
    assert machine.reap() == []
    machine.kill(parent)
    assert pids_of(*machine.reap()) == doomed > set(children)
    assert not any(map(machine.is_running, doomed))


def test_torchrun_ranks_go_only_with_their_launcher(machine):
    rank = [sys.executable, "-c", "import marks, os; marks.stay('rank' + os.environ['RANK'])"]
    torchrun = "nohup torchrun --standalone --nproc-per-node 2 --no-python"
    machine.start("sh", "-c", f'{torchrun} "$@" &', "sh", *rank)
    ranks = {machine.pid("rank0"), machine.pid("rank1")}
    assert machine.reap() == []
    machine.kill(machine.parent(machine.pid("rank0")))
    (incident,) = machine.reap()
    assert pids_of(incident) == ranks
    assert {p["rank"] for p in incident["processes"]} == {0, 1}
    assert not any(map(machine.is_running, ranks))


@needs_namespace
def test_a_reused_pid_is_not_killed(machine):
    """The orphans die while the agent is frozen, and idle processes take their numbers."""
    config = machine.sandbox.write("agent.toml", "orphan-grace = '1h'")
    agent = machine.start_agent("--config", config)
    orphans = machine.make_orphans()
    wait_for(lambda: len(machine.status()["orphans"]) == 2)
    machine.signal("STOP", agent)
    machine.kill(*orphans)
    for pid in orphans:
        wait_for(lambda pid=pid: not (machine.root / f"proc/{pid}").exists())
        last = "/proc/sys/kernel/ns_last_pid"
        reuse = f"echo {pid - 1} >{last}; sleep 1000 >&- 2>&- & echo $!; echo {pid * 100} >{last}"
        assert int(machine.run("sh", "-c", reuse).stdout) == pid
    config.write_text("orphan-grace = 0")
    machine.signal("HUP", agent)
    machine.signal("CONT", agent)

    machine.await_end(later := machine.make_orphans("later"))
    assert pids_of(*machine.await_incidents("orphans", status="ended")) == set(later)
    assert all(map(machine.is_running, orphans))


@pytest.mark.parametrize("on_leftover", ["report", "kill"])
def test_other_leftovers_go_only_if_configured(machine, on_leftover):
    write_launcher(machine)
    machine.start_agent("--orphan-grace", "1", "--on-leftover", on_leftover)
    machine.start("pytest", "-q", "server_suite.py")
    server, rank = machine.pid("server"), machine.pid("launched")
    machine.await_job(
        machine.pid("test"), lambda job: any(len(u["processes"]) == 4 for u in job["units"])
    )
    (machine.folder / "go-on").touch()
    if on_leftover == "kill":
        machine.await_end([server])
        assert pids_of(*machine.await_incidents("orphans")) == {server}
    else:
        machine.await_log(f"has left pid {server} ")
        assert machine.is_running(server)
        assert machine.sandbox.incidents("orphans") == []
    machine.await_job(machine.parent(rank))
    assert machine.is_running(rank)


def test_the_fuse_holds_back_what_is_beyond_it(machine):
    config = machine.sandbox.write("agent.toml", "orphan-grace = 0\nmax-kills-per-minute = 1")
    orphans = machine.make_orphans()
    agent = machine.start_agent("--config", config)
    (ended,) = machine.await_incidents("orphans", status="ended")
    (held,) = machine.await_incidents("orphans", status="reported")
    assert "max-kills-per-minute" in held["decision"]
    assert set(filter(machine.is_running, orphans)) == pids_of(held) == {*orphans} - pids_of(ended)

    config.write_text("orphan-grace = 0")
    machine.signal("HUP", agent)
    ids = {incident["id"] for incident in machine.await_incidents("orphans", 2, "ended")}
    assert ids == {ended["id"], held["id"]}
    assert not any(map(machine.is_running, orphans))


def test_reap_obeys_the_agents_keep_list(machine):
    orphans = machine.make_orphans()
    agent = machine.start_agent("--keep", "children.py", "--orphan-grace", "0")
    assert machine.reap() == []
    machine.kill(agent)
    assert pids_of(*machine.reap()) == set(orphans)


@pytest.mark.parametrize("reaper", ["the agent", "reap, told by the agent", "reap, from the file"])
def test_what_a_rule_spares_stays_below_an_orphan(machine, reaper):
    rules = """
        [[rule]]
        command = "sleep 1001"
        watch = false
        [[rule]]
        command = "sleep"
        keep = "1002"
    """
    config = machine.sandbox.write("agent.toml", rules)
    machine.start(sys.executable, "sleepers.py")
    child, *spared, plain = (machine.pid(name) for name in ("child", "1001", "1002", "1003"))
    machine.kill(machine.pid("first"))
    if reaper == "reap, from the file":
        machine.sandbox.environment["HANGWATCH_CONFIG"] = str(config)
    else:
        grace = "0" if reaper == "the agent" else "1h"
        machine.start_agent("--config", config, "--orphan-grace", grace)
    if reaper != "the agent":
        machine.reap()
    assert pids_of(*machine.await_incidents("orphans", status="ended")) == {child, plain}
    assert all(map(machine.is_running, spared))


def test_the_dry_run_variable_holds_for_reap_and_secrets_stay_out(machine):
    secret = "hunter2hunter2"
    machine.start(sys.executable, "children.py", "fork", secret, env={"API_TOKEN": secret})
    orphans = {machine.pid("child0"), machine.pid("child1")}
    machine.kill(machine.pid("parent"))
    result = machine.run("hangwatch", "reap", "--json", env={"HANGWATCH_DRY_RUN": "1"})
    assert pids_of(*json.loads(result.stdout)) == orphans
    assert all(map(machine.is_running, orphans))
    assert secret not in result.stdout


@needs_namespace
@pytest.mark.parametrize("command", [["hangwatch", "reap"], ["hangwatch-agent"]])
def test_another_namespaces_proc_is_refused(machine, command):
    result = machine.run("unshare", "--pid", "--fork", *command, "--dry-run")
    assert (result.returncode, "--mount-proc" in result.stderr) == (125, True)


def test_reap_needs_its_folder_only_to_end_something(machine):
    nowhere = ("--incident-dir", "/proc/nowhere")
    assert machine.reap(*nowhere) == []
    orphans = machine.make_orphans()
    assert pids_of(*machine.reap("--dry-run", *nowhere)) == set(orphans)
    result = machine.run("hangwatch", "reap", *nowhere)
    assert (result.returncode, "cannot write incidents" in result.stderr) == (125, True)
    assert all(map(machine.is_running, orphans))


def test_a_test_that_started_the_whole_job_is_not_blamed(machine):
    machine.start_agent("--orphan-grace", "0")
    write_launcher(machine)
    machine.start("./mpirun", env={"PYTEST_CURRENT_TEST": "outer.py::test (call)"})
    rank, launcher = machine.pid("launched"), machine.pid("first")
    machine.await_job(launcher)
    machine.kill(launcher)
    (incident,) = machine.await_incidents("orphans", status="ended")
    assert (pids_of(incident), incident["test"]) == ({rank}, None)


def test_a_scope_leaves_the_rest_alone(machine):
    orphans = machine.make_orphans()
    (machine.folder / "elsewhere").mkdir()
    assert machine.reap("--scope-dir", machine.folder / "elsewhere") == []
    assert machine.reap("--scope-user", "54321") == []
    assert machine.reap("--scope-cgroup", "/no.such.slice") == []
    assert pids_of(*machine.reap("--scope-dir", machine.folder)) == set(orphans)


@needs_namespace
def test_a_user_reaps_only_their_own(machine):
    roots = machine.make_orphans("root")
    machine.start(*as_user(1234), sys.executable, "children.py", "spawn")
    own = {machine.pid("child0"), machine.pid("child1")}
    machine.kill(machine.pid("parent"))
    reaped = machine.reap("--incident-dir", "/run/reaped", prefix=as_user(1234))
    assert own <= pids_of(*reaped)
    assert not any(map(machine.is_running, own))
    assert all(map(machine.is_running, roots))
