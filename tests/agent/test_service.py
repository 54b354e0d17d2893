"""The agent as a service: its start, its sockets, systemd's protocol and its installation."""

import json
import socket
import subprocess
import urllib.request

import pytest

from tests.agent.machine import UNSHARE, as_user, needs_namespace, pids_of
from tests.support import BIN, ROOT


def test_it_tells_systemd_prometheus_and_subscribers(machine):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")
        manager.settimeout(120)
        systemd = {"NOTIFY_SOCKET": f"@{manager.getsockname()[1:].decode()}"}
        flags = ("--metrics", port, "--orphan-grace", "0")
        agent = machine.start_agent(*flags, env=systemd | {"WATCHDOG_USEC": "1000000"})

        def await_message(start):
            while not manager.recv(4096).startswith(start):
                pass

        await_message(b"READY=1")
        await_message(b"WATCHDOG=1")
        orphans = machine.make_orphans()
        machine.await_log("SIGTERM, exited")
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            assert b"hangwatch_orphans_ended_total 2.0" in page.read()
        runtime = machine.sandbox.environment.get("HANGWATCH_RUNTIME_DIR")
        endpoint = [f"ipc://{runtime}/incidents.sock"] if runtime else []
        tail = machine.start("hangwatch", "tail", "--json", *endpoint, stdout=subprocess.PIPE)
        assert pids_of(json.loads(tail.stdout.readline())) == set(orphans)
        watch = machine.start("hangwatch", "status", "--watch", stdout=subprocess.PIPE)
        assert all(watch.stdout.readline().endswith(b": no jobs\n") for _ in range(2))

        second = machine.run("hangwatch-agent")
        assert (second.returncode, "another agent is running" in second.stderr) == (125, True)
        await_message(b"WATCHDOG=1")
        machine.signal("TERM", agent)
        assert machine.agent.wait(120) == 0
    for command in (["status"], ["collect", "collected"]):
        result = machine.run("hangwatch", *command)
        assert (result.returncode, "no agent is running" in result.stderr) == (125, True)


@needs_namespace
def test_an_ordinary_user_needs_no_configuration(machine):
    del machine.sandbox.environment["HANGWATCH_INCIDENT_DIR"]
    machine.run("install", "-d", "-o", "1234", "/run/own")
    machine.sandbox.environment |= {"HOME": "/run/own", "XDG_RUNTIME_DIR": "/run/own"}
    machine.start("pytest", "stuck_suite.py", run="root")
    machine.start(*as_user(1234), "pytest", "stuck_suite.py")
    jobs = machine.pid("test"), machine.pid("test", "root")
    machine.start_agent(prefix=as_user(1234))
    machine.await_log("incidents go to /run/own/.local/state/hangwatch")
    assert [job["job"]["pid"] for job in machine.status(*as_user(1234))["jobs"]] == [jobs[0]]


@needs_namespace
def test_agents_of_two_namespaces_share_the_runtime_directory(machine):
    machine.start_agent()
    machine.await_log("publishing at ipc:///run/hangwatch/incidents.sock")
    machine.start_agent("--incident-dir", "inner", prefix=UNSHARE)
    machine.await_log("publishing at ipc:///run/hangwatch/incidents-")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [(["--scope-dir"], "requires an argument"), (["--orphan-grace", "-1"], "negative duration")],
)
def test_a_flag_needs_its_value(sandbox, flags, complaint):
    result = sandbox.run("hangwatch-agent", "--check", *flags)
    assert (result.returncode, complaint in result.stderr) == (125, True)


def test_install_writes_every_unit_and_keeps_the_configuration(sandbox):
    config = sandbox.folder / "etc/hangwatch/agent.toml"
    assert sandbox.run("hangwatch-agent", "install", "--root", ".").returncode == 0
    assert sandbox.run("hangwatch-agent", "--check", "--config", config).returncode == 0
    units = list((sandbox.folder / "etc/systemd/system").iterdir())
    assert {unit.name for unit in units} == {unit.name for unit in ROOT.glob("systemd/*.service")}
    assert all(f"\nExecStart={BIN}/{unit.stem}" in unit.read_text() for unit in units)

    config.write_text("mine = 1")
    assert sandbox.run("hangwatch-agent", "install", "--root", ".").returncode == 0
    checked = sandbox.run("hangwatch-agent", "--check", "--config", config)
    assert (checked.returncode, "unknown key 'mine'" in checked.stderr) == (125, True)
