"""The messages between nodes and the hub, in MessagePack. docs/many-nodes.md has the exchange."""

from typing import Annotated

import msgspec

from hangwatch.incident.store import encode_with
from hangwatch.judge.fleet_model import Finding, FleetIncident, Name, Part, Plain, Ruling

MAX_MESSAGE_BYTES = 16 << 20
MAX_PARTS = 1024
REPORT_SECONDS = 1.0


class Report(Plain, frozen=True, kw_only=True, tag="report.1"):
    """All that the hub needs to know of a node, so that a new hub starts from any one of these."""

    serial: int
    host: Name
    parts: Annotated[tuple[Part, ...], msgspec.Meta(max_length=MAX_PARTS)] = ()


class Delivery(Plain, frozen=True, kw_only=True, tag="delivery.1"):
    """A brief one has only what its node did about an incident that came from the hub."""

    incident: FleetIncident
    is_brief: bool = False

    @classmethod
    def of(cls, incident: FleetIncident, *, whole: bool = False) -> "Delivery":
        if whole or incident.fleet is None:
            return cls(incident=incident)
        bulk = ("culprits", "waits", "stack_groups", "processes", "workers")
        brief = msgspec.structs.replace(incident, output_tail=None, **dict.fromkeys(bulk, ()))
        return cls(incident=brief, is_brief=True)


class Answer(Plain, frozen=True, kw_only=True, tag="answer.1"):
    """To the report with this `serial`."""

    serial: int
    rulings: tuple[Ruling, ...] = ()


class Notice(Plain, frozen=True, kw_only=True, tag="notice.1"):
    """The same bytes for every node of a group."""

    finding: Finding

    def __post_init__(self) -> None:
        if self.finding.incident.fleet is None:
            raise ValueError("it is not about a group")


class Receipt(Plain, frozen=True, kw_only=True, tag="receipt.1"):
    """The delivery is on the hub's disk, unless it was brief and the hub `wants_whole`."""

    id: Name
    revision: int
    wants_whole: bool = False


_TO_HUB: msgspec.msgpack.Decoder[Report | Delivery] = msgspec.msgpack.Decoder(Report | Delivery)
_TO_NODE: msgspec.msgpack.Decoder[Answer | Notice | Receipt] = msgspec.msgpack.Decoder(
    Answer | Notice | Receipt
)
MALFORMED = (msgspec.DecodeError, ValueError, RecursionError, OverflowError)


def encode(message: Plain) -> bytes:
    return encode_with(msgspec.msgpack.encode, message)


def from_node(frames: list[bytes]) -> Report | Delivery | None:
    """None for a malformed message."""
    try:
        (frame,) = frames
        return _TO_HUB.decode(frame)
    except MALFORMED:
        return None


def from_hub(frames: list[bytes]) -> Answer | Notice | Receipt | None:
    """None for a malformed message."""
    try:
        (frame,) = frames
        return _TO_NODE.decode(frame)
    except MALFORMED:
        return None
