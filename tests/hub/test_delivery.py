"""A real hub on loopback: deliveries, the fleet's stream, keys and bad input."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import msgspec
import pytest
import zmq
from msgspec.structs import replace

from hangwatch.bus import hub_protocol as protocol
from hangwatch.bus.keys import generate_keys
from hangwatch.bus.subscriber import Subscriber
from hangwatch.cluster.wire import FleetIncident
from hangwatch.config.settings import Settings
from hangwatch.incident.model import Action, Culprit, Span
from hangwatch.watch.reporter import Reporter
from tests.bus.helpers import become_live, incident, take, write
from tests.hub.cluster import HUB, RunningHub, free_port, scrape, stored
from tests.support import HANGWATCH, ROOT, WORKS, wait_for

ANY_PORT = "tcp://127.0.0.1:*"
STUCK = (sys.executable, "-c", "import threading; threading.Event().wait()")


@pytest.fixture
def node(sandbox, cleanup):
    def start(endpoint, name="node", **settings):
        reporter = Reporter(
            Settings(hub=endpoint, incident_dir=str(sandbox.folder / name), **settings)
        )
        cleanup.callback(reporter.close)
        return reporter

    return start


def unsent(folder):
    return list(folder.glob(".*.unsent"))


def test_with_the_hub_down_a_run_is_as_without_one_and_the_next_delivers(sandbox, cleanup):
    hub = RunningHub(sandbox, ANY_PORT, "--publish", ANY_PORT)
    assert hub.stop(signal.SIGTERM) == 0
    run = (HANGWATCH, "run", "--hub", hub.endpoint, "--stall-timeout", 2, "--")
    assert sandbox.run(*run, *STUCK).returncode == 124
    (found,) = sandbox.incidents()
    assert len(unsent(sandbox.incident_dir)) == 1

    hub.start()
    sandbox.start(*run, sys.executable, "-c", WORKS)
    subscriber = cleanup.enter_context(Subscriber(hub.stream))
    assert take(subscriber, 1) == [(found["id"], 2)]
    assert hub.incidents() == [found]
    wait_for(lambda: not unsent(sandbox.incident_dir), "the receipt")


def test_a_stopped_hub_holds_up_neither_detection_nor_exit(sandbox):
    hub = RunningHub(sandbox, ANY_PORT)
    hub.process.send_signal(signal.SIGSTOP)
    run = (HANGWATCH, "run", "--hub", hub.endpoint, "--stall-timeout", 2, "--")
    assert sandbox.run(*run, *STUCK).returncode == 124


def test_a_node_that_shares_the_hubs_folder_is_still_republished(sandbox, node, cleanup):
    """Both have the same default, so starting them in one place is enough."""
    port = free_port()
    hub = RunningHub(sandbox, ANY_PORT, "--publish", ANY_PORT, "--metrics", port)
    subscriber = cleanup.enter_context(Subscriber(hub.stream))
    become_live(subscriber)
    reporter = node(hub.endpoint, name=hub.folder.name)
    for revision in (1, 2):
        reporter.record(incident("a", revision=revision))
        assert take(subscriber, 1) == [("a", revision)]
    wait_for(lambda: scrape(port)['hangwatch_stalls_total{cause="store-wait"}'] == 1, "the count")


def test_a_backlog_is_republished_once_and_counted(sandbox, node, cleanup):
    port = free_port()
    hub = RunningHub(sandbox, ANY_PORT, "--publish", ANY_PORT, "--metrics", port)
    hub.stop()
    reporter = node(hub.endpoint)
    for number in range(30):
        reporter.record(incident(number))
    reporter.record(incident(0, revision=2))
    (reporter.folder / "1.json").unlink()
    (reporter.folder / "2.json").write_text("{")
    hub.start()
    subscriber = cleanup.enter_context(Subscriber(hub.stream))
    assert sorted(take(subscriber, 28)) == sorted([("0", 2), *((str(n), 1) for n in range(3, 30))])
    wait_for(lambda: not unsent(reporter.folder), "the receipts")

    reporter.record(incident(0, revision=1))
    reporter.record(incident("last"))
    assert take(subscriber, 1) == [("last", 1)]
    assert scrape(port)['hangwatch_stalls_total{cause="store-wait"}'] == 29


def test_the_copies_of_a_joined_incident_become_one_on_a_hub_that_never_had_it(sandbox, node):
    hub = RunningHub(sandbox, ANY_PORT)
    culprit = Culprit(pid=7, rank=1, host="birch")
    fields = msgspec.structs.asdict(incident("joined", culprits=(culprit,)))
    joined = FleetIncident(**fields | {"fleet": Span(nodes=2, ranks=2)})
    action = Action(pid=7, signal="SIGTERM", outcome="exited")
    copies = {
        "ash": replace(joined, host="ash", decision="not ended"),
        "birch": replace(joined, host="birch", revision=2, status="ended", actions=(action,)),
    }
    for name, copy in copies.items():
        reporter = node(hub.endpoint, name)
        reporter.record(copy)
        wait_for(lambda folder=reporter.folder: not unsent(folder), "the receipt")
    (merged,) = hub.incidents()
    assert (merged["status"], merged["revision"], merged["culprits"][0]["host"]) == (
        "ended",
        2,
        "birch",
    )
    assert merged["decision"] == "on ash, not ended; on birch, ended"
    ended = {o["host"]: [a["pid"] for a in o["actions"]] for o in merged["fleet"]["outcomes"]}
    assert ended == {"ash": [], "birch": [7]}


def test_a_hub_that_cannot_write_confirms_nothing_until_it_can(sandbox, node):
    hub = RunningHub(sandbox, ANY_PORT)
    hub.folder.write_text("in the way")
    reporter = node(hub.endpoint)
    reporter.record(incident("kept"))
    wait_for(lambda: "cannot write incidents" in hub.log, "the warning")
    assert unsent(reporter.folder)
    hub.folder.unlink()
    wait_for(lambda: not unsent(reporter.folder), "the receipt")
    assert [each["id"] for each in hub.incidents()] == ["kept"]


def test_old_incidents_are_deleted(sandbox):
    for name in ("old", "new"):
        write(sandbox.folder / "hub", incident(name))
    os.utime(sandbox.folder / "hub" / "old.json", (0, 0))
    hub = RunningHub(sandbox, ANY_PORT, "--retention", "1h")
    wait_for(lambda: not (hub.folder / "old.json").exists(), "the pruning")
    assert [each["id"] for each in hub.incidents()] == ["new"]


def test_a_wrong_key_is_refused(sandbox, node):
    keys, port = sandbox.folder / "keys", free_port()
    generate_keys(keys, ["welcome", "banned"])
    (keys / "allowed" / "banned.key").unlink()
    hub = RunningHub(sandbox, ANY_PORT, "--keys", keys, "--metrics", port)
    banned = node(hub.endpoint, "banned", keys=str(keys / "clients" / "banned"))
    banned.record(incident("banned"))
    wait_for(lambda: scrape(port)["hangwatch_hub_refused_keys_total"], "the refusal")
    node(hub.endpoint, "welcome", keys=str(keys / "clients" / "welcome")).record(
        incident("welcome")
    )
    assert [each["id"] for each in wait_for(hub.incidents)] == ["welcome"]
    assert unsent(banned.folder) and not banned.hub.is_answered


def test_malformed_messages_are_counted_and_dropped(sandbox, new_socket):
    port = free_port()
    hub = RunningHub(sandbox, ANY_PORT, "--metrics", port)
    dealer = new_socket(zmq.DEALER)
    dealer.connect(hub.endpoint)
    report = protocol.encode(protocol.Report(serial=5, host="node"))
    misnamed = {"type": "delivery.1", "incident": incident("../outside")}
    newer = {"type": "report.2", "serial": 1, "host": "node"}
    bad = [[b""], [b"\xc1"], [report[:-1]], [report, report]]
    for frames in (*bad, [protocol.encode(misnamed)], [protocol.encode(newer)], [report]):
        dealer.send_multipart(frames)
    assert protocol.from_hub(dealer.recv_multipart()) == protocol.Answer(serial=5)
    assert scrape(port)["hangwatch_hub_dropped_messages_total"] == 6
    assert stored(sandbox.folder) == hub.incidents() == []


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ((HANGWATCH, "run", "--hub", "hub:7400", "--", "touch", "ran"), "bad endpoint"),
        ((HANGWATCH, "run", "--hub", ANY_PORT, "--", "touch", "ran"), "give the host and the port"),
        ((HUB,), "--bind"),
        ((HUB, "--bind", ANY_PORT, "--publish", "nowhere"), "bad endpoint"),
        ((HUB, "--bind", ANY_PORT, "--metrics", "many"), "bad metrics address"),
        ((HUB, "--bind", ANY_PORT, "--retention", "soon"), "--retention"),
        ((HUB, "--bind", ANY_PORT, "--keys", "none-here"), "hangwatch keygen"),
    ],
)
def test_a_bad_option_is_one_line(sandbox, command, message):
    result = sandbox.run(*command)
    assert (result.returncode, result.stderr.count("\n")) == (125, 1)
    assert message in result.stderr
    assert not (sandbox.folder / "ran").exists()


def test_a_second_hub_cannot_take_the_endpoint(sandbox):
    result = sandbox.run(HUB, "--bind", RunningHub(sandbox, ANY_PORT).endpoint)
    assert (result.returncode, "already in use" in result.stderr) == (125, True)


def test_without_a_hub_nothing_of_it_is_imported():
    program = """
import json, os, sys
from hangwatch.cli import attach, run
from hangwatch.config.settings import Settings
from hangwatch.linux import procfs, table
from hangwatch.observe import lineage, origin
from hangwatch.watch import cases, reporter, watcher
pid = os.getpid()
job = lineage.Lineage(procfs.stat(pid), table.ProcessTable()), origin.read_origin(pid)
options = {"restraint": cases.UNRESTRAINED, "tracer_pid": 0, "ledger": None}
watcher.Watcher(*job, Settings(), reporter.Reporter(Settings()), **options).close()
unwanted = {"zmq", "hangwatch.cluster", "hangwatch.watch.fleet"}
print(json.dumps(sorted(unwanted & sys.modules.keys())))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", program])) == []


def test_the_hub_takes_its_options_from_variables_and_tells_systemd(sandbox):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        systemd.settimeout(60)
        address = "@" + systemd.getsockname()[1:].decode()
        variables = {"HANGWATCH_BIND": ANY_PORT, "WATCHDOG_USEC": "1000000"}
        sandbox.start(HUB, env=variables | {"NOTIFY_SOCKET": address})
        assert [systemd.recv(100) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_understands_the_unit(sandbox):
    text = (ROOT / "systemd" / "hangwatch-hub.service").read_text()
    unit = sandbox.write("hangwatch-hub.service", text.replace("/usr/local/bin/hangwatch-hub", HUB))
    result = sandbox.run("systemd-analyze", "verify", unit)
    assert (result.returncode, "hangwatch-hub" in result.stderr) == (0, False), result.stderr


def test_a_host_name_that_is_not_utf8_is_still_reported():
    data = protocol.encode(protocol.Report(serial=1, host="caf\udce9"))
    assert protocol.from_node([data]) == protocol.Report(serial=1, host=r"caf\udce9")


def test_a_hub_whose_disk_is_stuck_goes_on_answering(sandbox, node, new_socket):
    """Or the whole fleet would judge alone, just as the first incident is being written."""
    stuck_disk = """
        import os, pathlib, time
        def fsync(fd):
            pathlib.Path("syncing").write_text("yes")
            while not os.path.exists("disk-is-back"):
                time.sleep(0.01)
        os.fsync = fsync
    """
    hook = sandbox.write("sitecustomize.py", stuck_disk)
    hub = RunningHub(sandbox, ANY_PORT, prefix=("env", f"PYTHONPATH={hook.parent}"))
    node(hub.endpoint).record(first := incident("slow"))
    sandbox.await_file("syncing")

    other = new_socket(zmq.DEALER)
    other.connect(hub.endpoint)
    other.send(protocol.encode(protocol.Delivery.of(replace(first, revision=2), whole=True)))
    other.send(protocol.encode(protocol.Report(serial=7, host="other", parts=())))
    assert protocol.from_hub(other.recv_multipart()) == protocol.Answer(serial=7, rulings=())
    assert unsent(sandbox.folder / "node") and not hub.incidents()

    sandbox.write("disk-is-back", "")
    assert protocol.from_hub(other.recv_multipart()) == protocol.Receipt(id="slow", revision=2)
    assert [each["revision"] for each in hub.incidents()] == [2]
    wait_for(lambda: not unsent(sandbox.folder / "node"), "the first receipt")
