"""Incidents that a hub joined, and those that hold only the documented fields."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from hangwatch.incident.model import Action, Incident, NodeOutcome, Span
from hangwatch.incident.reading import decode_incident
from hangwatch.incident.store import encode
from hangwatch.report.facts import Facts
from hangwatch.report.graph import wait_graph
from tests.report.samples import stall
from tests.report.test_show import FORMATS, show


def joined():
    """The hub's copy: one rank on each of two nodes, with the same pid."""

    def outcome(host, result):
        actions = (Action(pid=1000, signal="SIGKILL", outcome=result),)
        return NodeOutcome(host=host, job_pid=900, revision=2, status="ended", actions=actions)

    incident = stall()
    ranks = zip(incident.processes[1:], ("ash", "birch"), strict=True)
    return replace(
        incident,
        processes=tuple(replace(rank, pid=1000, host=host) for rank, host in ranks),
        culprits=(replace(incident.culprits[0], pid=1000, host="birch"),),
        waits=(replace(incident.waits[0], on_pid=1000, host="ash", on_host="birch"),),
        actions=(),
        fleet=Span(
            nodes=3,
            ranks=4,
            silent=("cedar",),
            unknown="ranks 2, 3",
            outcomes=(outcome("ash", "exited"), outcome("birch", "unkillable")),
        ),
    )


def test_the_fleet_is_read_back_and_is_in_the_schema():
    assert decode_incident(encode(joined())) == joined()
    assert "fleet" in msgspec.json.schema(Incident)["$defs"]["Incident"]["properties"]


@pytest.mark.parametrize("form", FORMATS)
def test_the_hubs_copy_says_what_each_node_did(form):
    shown = show("-", "--format", form, data=encode(joined()).decode()).stdout
    assert "4 ranks on 3 nodes; silent: cedar; nothing known of ranks 2, 3" in shown
    assert "rank 1 (pid 1000 on birch): SIGKILL, could not be killed" in shown
    assert "rank 0 (pid 1000 on ash): SIGKILL, exited" in shown


def minimal(*frames):
    def rank(number):
        stack = [{"function": function, "file": file, "line": number} for function, file in frames]
        threads = [{"name": "MainThread", "frames": stack}]
        return {"pid": 10 + number, "ppid": 9, "role": "rank", "rank": number, "threads": threads}

    document = {
        "schema_version": 1,
        "id": "a",
        "kind": "stall",
        "summary": "s",
        "culprits": [{"pid": 10, "rank": 0}],
        "processes": [rank(0), rank(1)],
        "actions": [{"pid": 10, "signal": "SIGTERM", "outcome": "exited"}],
    }
    return decode_incident(json.dumps(document).encode())


@pytest.mark.parametrize(
    ("function", "file", "origin"),
    [
        ("step", "/job/train.py", "user"),
        ("step", "tests/test_init.py", "user"),
        ("barrier", "/venv/lib/python3.11/site-packages/torch/a.py", "library"),
        ("barrier", "torch/distributed/distributed_c10d.py", "library"),
        ("wait", "threading.py", "library"),
        ("<module>", "<string>", "library"),
        ("poll", "libc.so.6", "native"),
        ("c10d::TCPStore::get", "", "native"),
    ],
)
def test_a_frames_origin_is_guessed_from_its_file(function, file, origin):
    (frame,) = minimal((function, file)).processes[0].threads[0].frames
    assert (frame.user, frame.native) == (origin == "user", origin == "native")


def test_without_waits_the_waiters_point_at_the_culprit():
    incident = minimal(("step", "train.py"))
    graph = wait_graph(Facts(incident))
    culprit, waiter = graph.boxes
    assert (culprit.kind, waiter.kind, len(graph.arrows)) == ("culprit", "waiter", 1)
    assert waiter.x < culprit.x
    assert incident.status == "ended"
