"""The messages between nodes and the hub, in MessagePack. docs/many-nodes.md has the exchange."""

from typing import Annotated, TypeVar

import msgspec
from msgspec.structs import replace

from hangwatch.cluster import stand_ins
from hangwatch.cluster.wire import Finding, FleetIncident, Name, Part, Plain, Ruling
from hangwatch.incident.reading import convert_keeping_unknown
from hangwatch.incident.store import encode_with

MAX_MESSAGE_BYTES = 16 << 20
MAX_PARTS = 1024
REPORT_SECONDS = 1.0

Message = TypeVar("Message", bound=Plain)


class Report(Plain, frozen=True, kw_only=True, tag="report.1"):
    """All that the hub needs to know of a node, so that a new hub starts from any one of these."""

    serial: int
    host: Name
    parts: Annotated[tuple[Part, ...], msgspec.Meta(max_length=MAX_PARTS)] = ()


class Delivery(Plain, frozen=True, kw_only=True, tag="delivery.1"):
    """An incident that a node sends to the hub.

    One that came from the hub goes back brief, with only what this node did about it.
    `exact` is filled only on the wire: see `hangwatch.cluster.stand_ins`.
    """

    incident: FleetIncident
    is_brief: bool = False
    exact: dict[Name, Name] | None = None

    @classmethod
    def of(cls, incident: FleetIncident, *, whole: bool = False) -> "Delivery":
        if whole or incident.fleet is None:
            return cls(incident=incident)
        bulk = ("culprits", "waits", "stack_groups", "processes", "workers")
        brief = replace(incident, output_tail=None, **dict.fromkeys(bulk, ()))
        return cls(incident=brief, is_brief=True)


class Answer(Plain, frozen=True, kw_only=True, tag="answer.1"):
    """The hub's reply to the report with this `serial`."""

    serial: int
    rulings: tuple[Ruling, ...] = ()


class Notice(Plain, frozen=True, kw_only=True, tag="notice.1"):
    """A finding, sent as the same bytes to every node of a group. `exact` is as in `Delivery`."""

    finding: Finding
    exact: dict[Name, Name] | None = None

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
    return encode_with(msgspec.msgpack.encode, _as_sent(message))


def _as_sent(message: Plain) -> Plain:
    if isinstance(message, Delivery):
        incident, exact = stand_ins.with_stand_ins(message.incident)
        return replace(message, incident=incident, exact=exact or None)
    if isinstance(message, Notice):
        incident, exact = stand_ins.with_stand_ins(message.finding.incident)
        finding = replace(message.finding, incident=incident)
        return replace(message, finding=finding, exact=exact or None)
    return message


def _decode(frames: list[bytes], decoder: msgspec.msgpack.Decoder[Message]) -> Message:
    (frame,) = frames
    try:
        message = decoder.decode(frame)
    except msgspec.ValidationError:
        message = convert_keeping_unknown(msgspec.msgpack.decode(frame), decoder.type)
    if isinstance(message, Delivery | Notice) and message.exact:
        holder = message.finding if isinstance(message, Notice) else message
        stand_ins.restore(holder.incident, message.exact)
        return replace(message, exact=None)
    return message


def from_node(frames: list[bytes]) -> Report | Delivery | None:
    """None for a malformed message."""
    try:
        return _decode(frames, _TO_HUB)
    except MALFORMED:
        return None


def from_hub(frames: list[bytes]) -> Answer | Notice | Receipt | None:
    """None for a malformed message."""
    try:
        return _decode(frames, _TO_NODE)
    except MALFORMED:
        return None
