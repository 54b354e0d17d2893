"""Root's hangwatch tells no user of another, and obeys no user's files."""

import json
import os
import stat
import sys

import pytest
from msgspec.structs import replace

from hangwatch.bus.journal import read_stored
from hangwatch.incident import store
from hangwatch.incident.audience import file_mode, for_its_user
from hangwatch.incident.model import Span
from tests.agent.machine import as_user, needs_namespace, pids_of
from tests.report.samples import stall
from tests.support import HANGWATCH, wait_for

pytestmark = needs_namespace

HOLDS = """
    import fcntl, os, socket, marks
    held = open("shared.flock")
    fcntl.flock(held, fcntl.LOCK_EX)
    server = socket.create_server(("127.0.0.1", 0))
    marks.mark("port", server.getsockname()[1])
    def PRIVATE_function():
        marks.stay("holder")
    PRIVATE_function()
"""
WAITS = """
    import fcntl, os, socket, time
    def test_pid_file():
        open("/run/pid.lock", "w").write(os.environ["HOLDER"])
        while os.path.exists("/run/pid.lock"):
            time.sleep(0.1)
    def test_flock():
        fcntl.flock(held := open("shared.flock"), fcntl.LOCK_EX)
    def test_socket():
        socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))).recv(1)
"""
BLOCKS = (sys.executable, "-c", "import threading; threading.Event().wait()")


def test_a_job_that_waits_for_another_users_process_learns_only_its_pid(machine):
    sandbox = machine.sandbox
    for name, source in (("PRIVATE.py", HOLDS), ("test_waits.py", WAITS), ("shared.flock", "")):
        sandbox.write(name, source)
    machine.start_agent("--stall-timeout", "2", "--on-stall", "auto")
    private = {"PYTEST_CURRENT_TEST": "PRIVATE.py::test (call)"}
    machine.start(*as_user(4321), sys.executable, "PRIVATE.py", "PRIVATE-argument", env=private)
    holder = machine.pid("holder")
    known = {"HOLDER": str(holder), "PORT": machine.mark("port")}
    waits = ("pytest", "-qs", "--noconftest", "test_waits.py", "-k")
    for kind in ("pid_file", "flock", "socket"):
        machine.start(*as_user(1234), *waits, kind, env=known, run=kind)
    machine.start(*waits, "flock", env=known, run="root")
    machine.await_incidents("stall", 4)

    assert machine.run(*as_user(1234), "hangwatch", "collect", "got").returncode == 0
    texts = [path.read_text() for path in (machine.folder / "got").iterdir()]
    assert len(texts) == 3
    assert "PRIVATE" not in "".join(texts) + json.dumps(machine.status(*as_user(1234)))
    for incident in map(json.loads, texts):
        assert incident["culprits"] == [{"pid": holder, "rank": None, "frame": None, "host": None}]
        assert incident["status"] == "reported"
        [other] = [process for process in incident["processes"] if process["pid"] == holder]
        told = {name for name, value in other.items() if value}
        assert told == {"pid", "role", "unreadable", "outside"}

    # Root may read all of that, and keeps it to itself.
    assert machine.run("hangwatch", "collect", "roots").returncode == 0
    files = list((machine.folder / "roots").iterdir())
    assert sum("PRIVATE_function" in path.read_text() for path in files) == 1
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}


def test_a_job_that_its_own_user_may_not_read_has_no_stack_and_is_still_ended(machine):
    machine.sandbox.write(
        "test_closed.py",
        """
        import ctypes, threading
        ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
        def test_PRIVATE():
            threading.Event().wait()
        """,
    )
    machine.start_agent("--stall-timeout", "2", "--on-stall", "auto")
    machine.start(*as_user(1234), "pytest", "-qs", "--noconftest", "test_closed.py")
    [incident] = machine.await_incidents("stall", status="ended")
    assert "PRIVATE" not in json.dumps(incident)


def test_ranks_that_a_hub_has_joined_to_another_users_are_told_nothing_of_them():
    incident = stall()
    own, other = (replace(p, uid=1000 + p.rank) for p in incident.processes if p.role == "rank")
    job, fleet = replace(incident.job, uid=1000), Span(nodes=2, ranks=2)
    joined = replace(incident, job=job, fleet=fleet, processes=(own, other))
    assert "load_batch" in repr(joined)
    assert "load_batch" not in repr(for_its_user(joined))
    assert for_its_user(joined).processes == (own,)
    alike = replace(joined, processes=(own, replace(other, uid=1000)))
    assert for_its_user(alike) == alike
    assert file_mode(joined) == 0o600


@pytest.fixture
def checkout(sandbox):
    """Uid 1234's, beside a folder that only root can write to."""
    for name in ("checkout", "roots"):
        (sandbox.folder / name).mkdir()
    os.chown(path := sandbox.folder / "checkout", 1234, 1234)
    return path


def link(path, target):
    path.symlink_to(target)
    os.lchown(path, 1234, 1234)


def in_folder(folder):
    return "env", "--unset=HANGWATCH_INCIDENT_DIR", f"--chdir={folder}"


@pytest.mark.parametrize("trap", ["link", "setting", "roots-setting", "linked-setting"])
def test_reap_in_a_users_checkout_goes_on_and_writes_only_there(machine, checkout, trap):
    roots, project = machine.folder / "roots", checkout / "pyproject.toml"
    setting = f"[tool.hangwatch]\nincident-dir = '{roots}'\nkeep = ['children']"
    if trap == "link":
        link(checkout / "hangwatch-incidents", roots)
    elif trap == "linked-setting":
        link(project, machine.sandbox.write("other.toml", setting))
    else:
        project.write_text(setting)
        os.chown(project, *[0 if trap == "roots-setting" else 1234] * 2)
    orphans = machine.make_orphans()
    result = machine.run(*in_folder(checkout), "hangwatch", "reap", "--json")
    assert pids_of(*json.loads(result.stdout)) == set(orphans)
    assert "hangwatch: warning:" in result.stderr
    assert list(roots.iterdir()) == []
    modes = [stat.S_IMODE(path.stat().st_mode) for path in checkout.glob("*/*.json")]
    assert modes == ([] if trap == "link" else [0o600])
    assert (checkout / "hangwatch-incidents").lstat().st_uid == 1234
    assert roots.stat().st_uid == 0


def test_run_in_a_users_checkout_takes_its_timeouts_but_not_its_places(sandbox, checkout):
    roots = sandbox.folder / "roots"
    (project := checkout / "pyproject.toml").write_text(
        f"[tool.hangwatch]\nstall-timeout = 1\nincident-dir = '{roots}'\npublish = 'ipc://{roots}/x'"
    )
    os.chown(project, 1234, 1234)
    result = sandbox.run(*in_folder(checkout), HANGWATCH, "run", "--", *BLOCKS)
    assert result.returncode == 124
    assert "ignoring incident-dir, publish in" in result.stderr
    assert list(roots.iterdir()) == []
    [incident] = checkout.glob("hangwatch-incidents/*.json")
    assert stat.S_IMODE(incident.stat().st_mode) == 0o644

    # Above root's own folder, the same file has no say at all.
    project.write_text("[tool.hangwatch]\nstall-timeout = 'never'")
    (checkout / "below").mkdir()
    result = sandbox.run(*in_folder(checkout / "below"), HANGWATCH, "run", "--", "true")
    assert (result.returncode, "belongs to uid 1234" in result.stderr) == (0, True)


def test_a_link_that_appears_during_the_job_is_not_followed(sandbox, checkout):
    roots = sandbox.folder / "roots"
    script = 'echo 1 >../started; read line; exec "$@"'
    summary = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": f"{checkout}/ci/summary"}
    sandbox.write("test_it.py", "import queue\ndef test(): queue.Queue().get()")
    job = ("sh", "-c", script, "sh", "pytest", "../test_it.py")
    run = sandbox.start(
        *in_folder(checkout), HANGWATCH, "run", "--stall-timeout=3", *job, env=summary
    )
    sandbox.await_file("started")
    for name in ("hangwatch-incidents", "ci"):
        link(checkout / name, roots)
    run.stdin.close()
    assert run.wait() == 1
    assert "a link that another user controls" in sandbox.output
    assert list(roots.iterdir()) == []


@pytest.mark.parametrize(
    "command",
    [
        ["hangwatch", "run", "--incident-dir", "checkout/link/below", "true"],
        ["hangwatch", "collect", "checkout/link"],
        ["hangwatch", "keygen", "checkout/link/keys"],
        ["hangwatch-agent", "--dry-run", "--incident-dir", "checkout/link/below"],
        ["hangwatch-agent", "--dry-run", "--runtime-dir", "checkout"],
        ["hangwatch-agent", "--runtime-dir", "checkout/new", "--dry-run"],
        ["hangwatch-agent", "--check", "--config", "checkout/agent.toml"],
    ],
    ids=lambda command: " ".join(command[:3]),
)
def test_a_named_place_that_a_user_controls_is_refused(machine, checkout, command):
    link(checkout / "link", machine.folder / "roots")
    (checkout / "agent.toml").write_text("on-stall = 'kill'")
    result = machine.run(*command)
    assert result.returncode == 125
    assert "another user controls" in result.stderr or "uid 1234" in result.stderr
    assert list((machine.folder / "roots").iterdir()) == []


@pytest.mark.parametrize("name", ["server.key_secret", "allowed", "."])
def test_keys_that_a_user_can_change_are_refused(sandbox, name):
    assert sandbox.run(HANGWATCH, "keygen", "keys").returncode == 0
    os.chown(sandbox.folder / "keys" / name, 1234, 1234)
    result = sandbox.run(HANGWATCH, "run", "--keys=keys", "--publish=tcp://127.0.0.1:*", "true")
    assert result.returncode == 125
    assert "another user can change" in result.stderr or "allows no client" in result.stderr


def test_an_incident_that_a_user_has_planted_is_not_passed_on(sandbox):
    (planted := sandbox.folder / "planted.json").write_bytes(store.encode(stall()))
    assert read_stored(planted)
    os.chown(planted, 1234, 1234)
    assert read_stored(planted) is None


def test_roots_own_link_is_followed(sandbox):
    (sandbox.folder / "real").mkdir()
    sandbox.incident_dir.symlink_to("real")
    sandbox.start(HANGWATCH, "run", "--stall-timeout=1", "--", *BLOCKS)
    wait_for(lambda: list(sandbox.folder.glob("real/*.json")), "the incident")
