"""Two jobs on this machine that are one group, and a hub that says what it should not."""

import json
import sys

import zmq
from msgspec.structs import asdict

from hangwatch.bus import hub_protocol as protocol
from hangwatch.incident.model import Culprit
from hangwatch.judge.fleet_model import Finding, FleetIncident, Ruling, Span
from tests.agent.machine import Machine
from tests.bus.helpers import incident
from tests.hub.cluster import TRAIN, RunningHub, free_port, stored
from tests.support import HANGWATCH, PATIENCE, is_running, wait_for


def rank(number, port):
    return {
        "RANK": str(number),
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "1",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
    }


def test_the_agent_and_run_share_an_incident_over_loopback(sandbox, cleanup):
    hub, port = RunningHub(sandbox, "tcp://127.0.0.1:*"), free_port()
    machine = Machine(sandbox, namespace=False)
    cleanup.callback(machine.close)
    options = ("--hub", hub.endpoint, "--stall-timeout", "4", "--on-stall", "kill")
    machine.start_agent(*options, "--dry-run", "--state-dir", str(sandbox.folder / "state"))
    job = (sys.executable, TRAIN, "block-later", 1)
    own = sandbox.folder / "own"
    run = sandbox.start(
        HANGWATCH, "run", *options, "--incident-dir", own, "--", *job, env=rank(0, port)
    )
    culprit = sandbox.start(*job, env=rank(1, port))
    sandbox.await_file("before-start")
    machine.await_job(culprit.pid)
    sandbox.write("start", "")

    assert run.wait(PATIENCE) == 124
    places = (own, sandbox.incident_dir, hub.folder)
    wait_for(lambda: all(map(stored, places)), "the three copies")
    copies = [copy for place in places for copy in stored(place)]
    assert (len(copies), len({copy["id"] for copy in copies})) == (3, 1)
    for copy in copies:
        assert [(each["rank"], each["pid"]) for each in copy["culprits"]] == [(1, culprit.pid)]
    assert is_running(culprit.pid)


def test_no_word_of_the_hub_ends_a_rank_that_works(sandbox, new_socket):
    hub = new_socket(zmq.ROUTER)
    endpoint = f"tcp://127.0.0.1:{hub.bind_to_random_port('tcp://127.0.0.1')}"
    sandbox.write("busy.py", "while True: pass")
    run = sandbox.start(
        *(HANGWATCH, "run", "--hub", endpoint, "--stall-timeout", "1", "--on-stall", "kill", "--"),
        *("sh", "-c", 'RANK=0 "$0" busy.py; true', sys.executable),
        env={name: value for name, value in rank(0, 1).items() if name != "RANK"},
    )
    answers_since_stored = 0
    while answers_since_stored < 3:
        route, *frames = hub.recv_multipart()
        report = protocol.from_node(frames)
        if isinstance(report, protocol.Report) and report.parts:
            (part,) = report.parts
            blamed = incident("wrong", culprits=(Culprit(pid=part.ranks[0], rank=0),))
            joined = FleetIncident(**asdict(blamed), fleet=Span(nodes=2, ranks=2))
            ruling = Ruling(part=part.id, state="stalled", quiet=999, host="here", finding="t")
            for message in (
                protocol.Notice(finding=Finding(token="t", incident=joined)),
                "malformed",
                protocol.Answer(serial=report.serial, rulings=(ruling,)),
            ):
                hub.send_multipart([route, protocol.encode(message)])
            answers_since_stored += (sandbox.incident_dir / "wrong.json").exists()
    copy = json.loads((sandbox.incident_dir / "wrong.json").read_text())
    assert copy["decision"] == "not ended: this node has not itself found its part stalled"
    assert is_running(part.ranks[0]) and run.poll() is None
