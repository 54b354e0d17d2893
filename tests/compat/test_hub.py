"""The messages between nodes and the hub, with the release at one end or the other."""

import json
import re
import sys
from typing import get_args

import msgspec
import pytest
import zmq
from msgspec.structs import replace

from hangwatch.bus import hub_protocol as protocol
from hangwatch.cluster import convert, stand_ins
from hangwatch.incident import model
from hangwatch.incident.reading import choices_in
from hangwatch.judge.waits.model import Form, Wait
from hangwatch.libraries.matching import native_rules, python_rules
from hangwatch.libraries.rules import Kind
from hangwatch_agent.hub.judging import GroupJudge
from hangwatch_agent.hub.storing import IncidentStore
from tests.compat.released import (
    DATA,
    assert_hub_message_is_readable,
    assert_keeps,
    assert_readable,
    load,
)
from tests.compat.shapes import enums_in, filled
from tests.support import HANGWATCH, PATIENCE

CONVERSATION = msgspec.msgpack.decode((DATA / "hub/conversation.msgpack").read_bytes())
ALLOWED = enums_in(load("shapes/report.schema.json")) | enums_in(load("shapes/notice.schema.json"))
RULES = {rule.name: rule for rule in (*native_rules(), *python_rules())}


def read(data):
    return protocol.from_node([data]) or protocol.from_hub([data])


def said(kind):
    messages = ((at, b"%d" % node, read(data)) for at, node, data in CONVERSATION)
    return [each for each in messages if isinstance(each[2], kind)]


def test_every_message_of_a_released_fleet_is_read_whole_and_sent_back_alike():
    kinds = set()
    for _, _, data in CONVERSATION:
        sent = assert_hub_message_is_readable(protocol.encode(read(data)))
        assert_keeps(sent, msgspec.msgpack.decode(data))
        kinds.add(sent["type"])
    assert kinds == {"report.1", "answer.1", "notice.1", "delivery.1", "receipt.1"}


def test_a_released_nodes_waits_and_logs_pass_through_the_judges_types_unchanged():
    parts = [part for _, _, report in said(protocol.Report) for part in report.parts]
    evidence = [part.evidence for part in parts if part.evidence]
    waits = {rank.wait for each in evidence for rank in each.ranks if rank.wait}
    logs = {log for each in evidence for log in each.logs if log}
    kinds = {convert.wait_from_wire(wait).kind for wait in waits}
    assert kinds >= {Kind.COLLECTIVE, Kind.EVENT} and logs
    assert {convert.wait_to_wire(convert.wait_from_wire(wait)) for wait in waits} == waits
    assert {convert.log_to_wire(convert.log_from_wire(log)) for log in logs} == logs


def test_our_hub_judges_released_nodes_and_stores_their_copies(tmp_path):
    group_judge, findings = GroupJudge(-60, pytest.fail), []
    for at, route, report in said(protocol.Report):
        group_judge.take_report(report, route, at)
        findings += [finding for finding, _ in group_judge.judge(at)]
    (finding,), old = findings, said(protocol.Notice)[0][2].finding
    ours = assert_hub_message_is_readable(protocol.encode(protocol.Notice(finding=finding)))
    assert (finding.innocent, finding.spared) == (None, None)
    assert "collective #2" in finding.incident.summary
    for field in ("cause", "culprits", "waits", "processes", "fleet"):
        released = json.loads(msgspec.json.encode(getattr(old.incident, field)))
        assert_keeps(ours["finding"]["incident"][field], released)
    rulings = tuple(member.ruling for member in group_judge.members.values())
    assert_hub_message_is_readable(protocol.encode(protocol.Answer(serial=1, rulings=rulings)))

    incidents = IncidentStore(tmp_path, lambda _: None, pytest.fail)
    incidents.add_finding(old.incident, 0)
    for at, route, delivery in said(protocol.Delivery):
        assert incidents.add_delivery(delivery, route, at) is None
    assert [receipt.revision for _, receipt in incidents.write_due(1000, 1000)] == [2, 2]
    stored = json.loads((tmp_path / f"{old.incident.id}.json").read_bytes())
    assert_keeps(stored["fleet"], load("incidents/fleet-on-hub.json")["fleet"])


def test_a_released_hub_reads_all_that_our_node_says(sandbox, new_socket):
    hub = new_socket(zmq.ROUTER)
    endpoint = f"tcp://127.0.0.1:{hub.bind_to_random_port('tcp://127.0.0.1')}"
    group = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1"}
    blocked = "import threading; threading.Event().wait()"
    run = sandbox.start(
        *(HANGWATCH, "run", "--hub", endpoint, "--stall-timeout", 2, "--on-stall", "kill", "--"),
        *("sh", "-c", 'RANK=1 "$0" -c "$1"; true', sys.executable, blocked),
        env=group | {"MASTER_PORT": "29500"},
    )
    heard = []
    while not heard or heard[-1]["type"] != "delivery.1":
        heard.append(assert_hub_message_is_readable(hub.recv_multipart()[1]))
    part = next(p for each in heard for p in each.get("parts", ()) if "evidence" in p)
    (rank,) = part["evidence"]["ranks"]
    assert (rank["rank"], rank["wait"]["kind"], rank["wait"]["row"]) == (1, "event", "event")
    # Nodes are joined only if they give the same text for one place.
    old = next(p for _, _, report in said(protocol.Report) for p in report.parts).rendezvous
    forms = {re.sub(r"[0-9a-f]+", "0", a) for a in (part["rendezvous"]["address"], old.address)}
    assert (len(forms), part["rendezvous"]["port"]) == (1, old.port)
    assert run.wait(PATIENCE) == 124
    assert_readable("incident", *sandbox.incidents())


@pytest.mark.parametrize("kind", Kind)
def test_every_wait_kind_is_sent_as_a_released_one(kind):
    assert convert.wait_to_wire(Wait(kind)).kind in ALLOWED["Kind"]


def test_every_released_wait_kind_is_understood():
    assert all(map(convert.is_known_kind, ALLOWED["Kind"]))


@pytest.mark.parametrize("cause", get_args(model.Cause))
def test_every_cause_is_reported_as_a_released_one(cause):
    released = ALLOWED["Obstacle.cause"]
    assert convert.cause_to_wire(cause) in ([cause] if cause in released else released)
    assert convert.deadline_to_wire(cause, "late").cause in ALLOWED["Deadline.cause"]


@pytest.mark.parametrize(
    ("values", "table", "place"),
    [
        (model.Kind, stand_ins.KINDS, "FleetIncident.kind"),
        (model.Cause, stand_ins.CAUSES, "FleetIncident.cause"),
        (model.Status, stand_ins.STATUSES, "FleetIncident.status"),
        (model.Confidence, stand_ins.CONFIDENCES, "FleetIncident.confidence"),
        (model.Role, stand_ins.ROLES, "Process.role"),
        (model.Outcome, stand_ins.OUTCOMES, "Action.outcome"),
    ],
)
def test_every_value_of_an_incident_has_a_released_stand_in(values, table, place):
    assert table.keys() == set(get_args(values))
    assert set(table.values()) == set(ALLOWED[place])
    assert all(table[value] == value for value in ALLOWED[place])


def test_an_incident_full_of_newer_values_reaches_a_released_hub_and_node():
    incident = filled(protocol.FleetIncident)
    for choice in choices_in(incident, protocol.FleetIncident):
        choice.put("newer")
    finding = protocol.Finding(token="t", incident=incident)
    assert_hub_message_is_readable(protocol.encode(protocol.Notice(finding=finding)))
    for kind, cause in (("newer", None), ("stall", "no-progress")):
        delivery = protocol.Delivery(incident=replace(incident, kind=kind))
        sent = assert_hub_message_is_readable(protocol.encode(delivery))["incident"]
        assert (sent["kind"], sent["cause"]) == ("stall", cause)
        assert "cause is newer" in sent["notes"][-1]


def test_every_released_row_is_sent_under_its_name_and_kind():
    sent = {}
    for rule in RULES.values():
        wait = convert.wait_to_wire(Wait(rule.kind, calls=(rule.what,), rule=rule))
        sent[wait.row] = wait
    assert convert.ROWS.keys() <= RULES.keys()
    assert set(convert.ROWS.values()) == {*load("hub/rows.json")}
    assert convert.wait_to_wire(Wait(Kind.DEBUGGER, Form.TRACED)).row == "ptrace"
    for name, (kind, what) in load("hub/rows.json").items():
        assert sent[name].kind == kind, name
        # A hub takes ranks whose operations are worded differently for a mismatch.
        if kind in ("collective", "send or recv"):
            assert sent[name].what == what
