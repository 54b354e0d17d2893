"""Messages and files with a kind, cause, role, status or outcome that only a later release has."""

import json
from types import SimpleNamespace

import pytest
import zmq
from msgspec.structs import replace

from hangwatch.bus import hub_protocol as protocol
from hangwatch.bus.subscriber import Subscriber
from hangwatch.cluster.verdict import JoinedVerdict
from hangwatch.cluster.wire import Deadline, Finding, Ruling
from hangwatch.config.settings import Settings
from hangwatch.incident import store
from hangwatch.judge.waits.model import Wait
from hangwatch.libraries.rules import Kind
from hangwatch.watch.reporter import Reporter
from hangwatch_agent.archive import Archive
from hangwatch_agent.hub.storing import IncidentStore
from hangwatch_agent.metrics import MAX_NEWER_CAUSES, Metrics
from hangwatch_agent.reporter import AgentReporter
from tests.cluster.samples import JOINED, NEWER, as_it_is, from_elsewhere
from tests.hub.cluster import RunningHub, free_port, scrape
from tests.hub.parts import FakeFleet, blocked, waits
from tests.support import PATIENCE, wait_for

ANY_PORT = "tcp://127.0.0.1:*"


def test_a_hub_stores_and_republishes_them_from_a_socket_or_an_outbox(sandbox, new_socket, cleanup):
    port = free_port()
    hub = RunningHub(sandbox, ANY_PORT, "--publish", ANY_PORT, "--metrics", port)
    subscriber = cleanup.enter_context(Subscriber(hub.stream))
    direct, left = from_elsewhere("direct", **NEWER), from_elsewhere("left", **NEWER)
    dealer = new_socket(zmq.DEALER)
    dealer.connect(hub.endpoint)
    dealer.send(as_it_is(protocol.Delivery(incident=direct)))
    assert protocol.from_hub(dealer.recv_multipart()) == protocol.Receipt(id="direct", revision=1)

    folder = sandbox.folder / "node"
    store.save(folder, left)
    (mark := folder / ".left.1.unsent").touch()
    cleanup.callback(Reporter(Settings(hub=hub.endpoint, incident_dir=str(folder))).close)
    wait_for(lambda: not mark.exists(), "the receipt")

    for sent in (direct, left):
        assert (hub.folder / f"{sent.id}.json").read_bytes() == store.encode(sent)
        assert subscriber.receive(PATIENCE).data == store.encode(sent)
    counts = scrape(port)
    assert counts["hangwatch_hub_dropped_messages_total"] == 0
    assert not any(count for name, count in counts.items() if "stalls_total" in name)


def test_a_stored_joined_incident_keeps_them_when_another_copy_comes(tmp_path):
    first = from_elsewhere(**NEWER, **JOINED, host="ash")
    second = replace(first, host="birch", status="reported", actions=())
    for delivery in (protocol.Delivery(incident=first), protocol.Delivery.of(second)):
        incidents = IncidentStore(tmp_path, lambda _: None, pytest.fail)
        assert incidents.add_delivery(delivery, b"route", now=0) is None
        assert len(list(incidents.write_due(now=100, seconds=100))) == 1
    merged = json.loads((tmp_path / "newer.json").read_text())
    assert [merged[name] for name in ("revision", "cause", "status")] == [
        2,
        "new-cause",
        "new-status",
    ]
    ash, birch = merged["fleet"]["outcomes"]
    assert (ash["actions"][0]["outcome"], birch["status"]) == ("new-outcome", "reported")


def test_newer_causes_are_counted_in_a_bounded_number_of_series(cleanup):
    metrics = Metrics(str(port := free_port()))
    cleanup.callback(metrics.close)
    for number in range(MAX_NEWER_CAUSES + 2):
        metrics.count_incident(from_elsewhere(number, cause=f"new-{number}"))
    counts = scrape(port)
    assert counts['hangwatch_stalls_total{cause="new-0"}'] == 1
    assert counts['hangwatch_stalls_total{cause="other"}'] == 2


def in_a_newer_wait():
    state = blocked()
    return replace(state, wait=replace(state.wait, kind="new"))


@pytest.mark.parametrize(
    ("state", "fields", "cause"),
    [
        (in_a_newer_wait(), {}, "no-progress"),
        (blocked(cause="new"), {}, "new"),
        (blocked(), {"deadline": Deadline(cause="new", text="it is late")}, "new"),
    ],
)
def test_a_group_with_a_newer_wait_or_cause_is_reported_and_never_ended(state, fields, cause):
    fleet = FakeFleet()
    fleet.add("a", [0]).stall(blocked())
    fleet.add("b", [1]).stall(state, **fields)
    assert fleet.verdict() == (cause, [("a", 0), ("b", 1)])
    assert fleet.findings[0].innocent == "not ended: the hub does not know the 'new' that b reports"


def test_a_report_with_a_newer_role_is_judged():
    fleet = FakeFleet()
    fleet.add("a", [0]).stall(waits())
    (node := fleet.add("b", [1])).stall(blocked())
    evidence = node.part.evidence
    sketch = replace(
        evidence.sketches[0], process=replace(evidence.sketches[0].process, role="new")
    )
    node.change(evidence=replace(evidence, sketches=(sketch,)))
    assert fleet.verdict() == ("collective-wait", [("b", 1)])
    assert [process.role for process in fleet.findings[0].incident.processes] == ["new", "rank"]


@pytest.mark.parametrize("on_stall", ["auto", "kill"])
@pytest.mark.parametrize(
    ("fields", "state", "is_ended"),
    [
        ({}, "stalled", True),
        ({"cause": "new"}, "stalled", False),
        ({"kind": "new"}, "stalled", False),
        ({}, "new", False),
    ],
)
def test_a_node_ends_nothing_on_a_finding_that_it_does_not_know(fields, state, is_ended, on_stall):
    graph = SimpleNamespace(nodes={1: SimpleNamespace(wait=Wait(Kind.COLLECTIVE))})
    own = SimpleNamespace(graph=graph, is_enforced=False, is_early=False, stall_timeout=20)
    ruling = Ruling(part="p", state=state, quiet=30)
    answer = protocol.from_hub([as_it_is(protocol.Answer(serial=1, rulings=(ruling,)))])
    finding = Finding(token="t", incident=from_elsewhere(**fields, **JOINED))
    verdict = JoinedVerdict(own, finding, answer.rulings[0], ranks=[])
    assert verdict.decide(on_stall).end is is_ended


def test_an_agent_settles_a_stored_incident_and_keeps_its_newer_values(tmp_path, cleanup):
    store.save(tmp_path, from_elsewhere(cause="new", status="ending", actions=NEWER["actions"]))
    reporter = AgentReporter(Settings(incident_dir=str(tmp_path)), Archive(tmp_path), Metrics(None))
    cleanup.callback(reporter.close)
    settled = json.loads((tmp_path / "newer.json").read_text())
    assert (settled["status"], settled["cause"]) == ("ended", "new")
    assert settled["actions"][0]["outcome"] == "new-outcome"
