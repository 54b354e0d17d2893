"""Incidents with values that only a later release has."""

import msgspec
from msgspec.structs import asdict

from hangwatch.cluster.wire import FleetIncident
from hangwatch.incident.model import Action, Process, Span
from tests.bus.helpers import incident

NEWER = {
    "kind": "new-kind",
    "cause": "new-cause",
    "status": "new-status",
    "confidence": "new-confidence",
    "processes": (Process(pid=7, ppid=1, role="rank"), Process(pid=8, ppid=1, role="new-role")),
    "actions": (Action(pid=8, signal=None, outcome="new-outcome"),),
}
JOINED = {"fleet": Span(nodes=2, ranks=2)}


def from_elsewhere(name="newer", **fields):
    return FleetIncident(**asdict(incident(name)) | fields)


def as_it_is(message):
    """As a release would send it that uses no stand-ins."""
    return msgspec.msgpack.encode(message)
