"""The messages of the reliable stream. docs/stream.md describes the exchange."""

import re
from typing import Annotated, NamedTuple

import msgspec

INCIDENT_TOPIC = b"incident."
RELIABLE_TOPIC = b"hangwatch.1 "
SUBSCRIBE = b"\x01"
UNSUBSCRIBE = b"\x00"
NO_PUBLISHER = "0" * 16

LIVENESS_SECONDS = 1.0
MAX_REQUEST_BYTES = 256
MAX_INCIDENT_BYTES = 64 << 20

_REQUEST = re.compile(
    re.escape(RELIABLE_TOPIC) + rb"([0-9a-f]{16}) ([0-9a-f]{16}) (\d{1,18}) (\d{1,18})"
)

Position = Annotated[int, msgspec.Meta(ge=0, lt=10**18)]


class Request(NamedTuple):
    """Asks for the incidents that `publisher` numbered above `after`.

    `serial` makes each request differ from the one before.
    """

    reader: str
    publisher: str
    after: int
    serial: int

    @property
    def reply_topic(self) -> bytes:
        return RELIABLE_TOPIC + self.reader.encode()

    def encode(self) -> bytes:
        return self.reply_topic + f" {self.publisher} {self.after} {self.serial}".encode()

    @classmethod
    def decode(cls, topic: bytes) -> "Request | None":
        if not (match := _REQUEST.fullmatch(topic)):
            return None
        return cls(match[1].decode(), match[2].decode(), int(match[3]), int(match[4]))


class Batch(msgspec.Struct, frozen=True, kw_only=True):
    """What there is of the numbers above `after`, up to `through`; `head` is the newest of all.

    One incident frame follows for each of `sequences`; with none, this is the liveness message.
    `gap` says that an incident in the range can no longer be had.
    """

    publisher: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    after: Position
    through: Position
    head: Position
    sequences: tuple[Position, ...] = ()
    gap: bool = False
