"""A process's one connection to the hub, which all of its watchers share."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import zmq
from msgspec.structs import replace

from hangwatch.bus import hub_protocol as protocol
from hangwatch.bus.hub_protocol import Answer, Delivery, Notice, Receipt, Report
from hangwatch.bus.outbox import Outbox
from hangwatch.bus.sockets import Context, Dialer, Socket
from hangwatch.bus.threads import start_thread
from hangwatch.cluster.wire import Finding, Part, Ruling
from hangwatch.incident.model import Incident

# An answer to an older report than this no longer counts: the hub is down.
ANSWER_SECONDS = 5.0
RECONNECT_SECONDS = 15.0
RESEND_SECONDS = 10.0
# How long a part whose ranks have exited is offered to a hub that knows of no live peer.
EXITED_SECONDS = 60.0
MAX_EXITED_PARTS = 256
_CONNECT_SECONDS = 0.2
_CLOSE_SECONDS = 0.6
_PER_TURN = 64
_UNCONFIRMED = 4


@dataclass(eq=False)
class Slot:
    """One watcher's part of a multi-node job, and the hub's latest answer about it.

    If the watcher has finished, `heir` is called in its place when a finding arrives.
    """

    part: Part
    observed_at: float
    finding: Finding | None = None
    last_ruling: Ruling | None = None
    ruled_at: float = -math.inf
    is_withdrawn: bool = False
    heir: Callable[[], None] | None = None
    offered: tuple[str | None, int] = (None, 0)

    @property
    def ruling(self) -> Ruling | None:
        """The hub's latest ruling, or None if it is out of date or the part was withdrawn."""
        is_fresh = time.monotonic() - self.ruled_at < ANSWER_SECONDS
        return self.last_ruling if is_fresh and not self.is_withdrawn else None


class HubLink:
    """Raises HangwatchError for a bad endpoint or key. After that, no call waits for the hub.

    `dropped` counts malformed messages.
    """

    def __init__(
        self, endpoint: str, keys: Path | None, folder: Path, warn: Callable[[str], None]
    ) -> None:
        self.dropped = 0
        self._dialer = Dialer(endpoint, keys, max_bytes=protocol.MAX_MESSAGE_BYTES)
        self._outbox, self._warn = Outbox(folder), warn
        self._context: Context = zmq.Context()
        self._socket = self._connect()
        self._started_at = time.monotonic()
        self._slots: list[Slot] = []
        self._findings: dict[str, Finding] = {}
        self._serial = 0
        self._sent_at: dict[int, float] = {}
        self._delivered_at: dict[tuple[str, int], float] = {}
        self._wanted_whole: tuple[str, int] | None = None
        self._report_at = 0.0
        self._answered_at = -math.inf
        self._close_by = math.inf
        self._has_warned = False
        self._lock = threading.RLock()
        self._wakeup: int | None = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._thread = start_thread("hangwatch-hub-link", self._run)

    @property
    def is_answered(self) -> bool:
        return time.monotonic() - self._answered_at < ANSWER_SECONDS

    def enrol(self, part: Part) -> Slot:
        slot = Slot(part, time.monotonic())
        with self._lock:
            exited = [other for other in self._slots if other.part.has_exited]
            for other in exited[:-MAX_EXITED_PARTS]:
                other.is_withdrawn = True
            self._slots = [*(other for other in self._slots if not other.is_withdrawn), slot]
        self._wake(report=True)
        return slot

    def update(self, slot: Slot, part: Part) -> None:
        with self._lock:
            old, slot.part, slot.observed_at = slot.part, part, time.monotonic()
        news = [
            (p.edition, p.limit, p.has_exited, p.quiet < old.quiet / 2 - 1) for p in (old, part)
        ]
        if news[0] != news[1]:
            self._wake(report=True)

    def deliver(self, incident: Incident, *, is_stored: bool) -> None:
        self._outbox.add(incident, is_stored=is_stored)
        self._wake()

    def close(self) -> None:
        """Wait briefly for pending incidents to be delivered. The rest stay in the outbox."""
        connected_by = self._started_at + _CONNECT_SECONDS
        self._close_by = time.monotonic() + _CLOSE_SECONDS if self.is_answered else connected_by
        self._wake(report=True)
        self._thread.join(_CLOSE_SECONDS + 0.3)

    def _wake(self, *, report: bool = False) -> None:
        with self._lock:
            if report:
                self._report_at = 0.0
            if self._wakeup is not None:
                os.eventfd_write(self._wakeup, 1)

    def _connect(self) -> Socket:
        socket = self._dialer.socket(self._context, zmq.DEALER)
        # Nothing is queued for a hub that is away: its ages would be wrong when it came back.
        socket.immediate = True
        socket.sndhwm = 8
        socket.reconnect_ivl_max = 1000
        self._dialer.connect(socket)
        self._connected_at = time.monotonic()
        return socket

    def _run(self) -> None:
        wakeup = self._wakeup
        assert wakeup is not None
        try:
            while not self._is_finished():
                self._mind_connection()
                is_blocked = not (self._report() and self._deliver())
                poller = zmq.Poller()
                poller.register(self._socket, zmq.POLLIN | (zmq.POLLOUT if is_blocked else 0))
                poller.register(wakeup, zmq.POLLIN)
                now = time.monotonic()
                until = now + protocol.REPORT_SECONDS if is_blocked else self._report_at
                poller.poll(math.ceil(max(min(until, self._close_by) - now, 0) * 1000))
                with contextlib.suppress(BlockingIOError):
                    os.eventfd_read(wakeup)
                self._receive()
        finally:
            with self._lock:
                self._wakeup = None
            os.close(wakeup)
            self._socket.close(linger=100 if self.is_answered else 0)
            self._context.term()

    def _is_finished(self) -> bool:
        if self._close_by == math.inf:
            return False
        is_said = not self._slots or self._report_at > 0
        return (is_said and not self._outbox) or time.monotonic() >= self._close_by

    def _mind_connection(self) -> None:
        """Reconnect after a long silence, and warn once that the hub is down.

        After a network partition, TCP may take minutes to try an old connection again.
        """
        now = time.monotonic()
        if now - max(self._answered_at, self._connected_at) > RECONNECT_SECONDS:
            self._socket.close()
            self._socket, self._delivered_at = self._connect(), {}
        is_down = not self.is_answered and now - self._started_at > ANSWER_SECONDS
        if is_down and not self._has_warned:
            self._warn(
                f"no answer from the hub at {self._dialer.address} (it is down, out of reach, or "
                "refuses our key); this node judges alone until it answers"
            )
        self._has_warned = is_down

    def _send(self, data: bytes) -> bool:
        try:
            self._socket.send(data, zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True

    def _can_send(self) -> bool:
        return bool(self._socket.poll(0, zmq.POLLOUT))

    def _report(self) -> bool:
        """Send a report if one is due. False if the socket could not take it."""
        if (now := time.monotonic()) < self._report_at:
            return True
        if not self._can_send():
            return False
        self._serial += 1
        with self._lock:
            self._report_at = now + protocol.REPORT_SECONDS
            self._slots = [slot for slot in self._slots if not slot.is_withdrawn]
            parts = [self._as_sent(slot) for slot in self._slots[-protocol.MAX_PARTS :]]
        self._sent_at = {n: at for n, at in self._sent_at.items() if now - at < ANSWER_SECONDS}
        self._sent_at[self._serial] = now
        report = Report(serial=self._serial, host=os.uname().nodename, parts=tuple(parts))
        if len(data := protocol.encode(report)) > protocol.MAX_MESSAGE_BYTES:
            bare = tuple(replace(part, evidence=None) for part in parts)
            data = protocol.encode(replace(report, parts=bare))
        return self._send(data)

    def _as_sent(self, slot: Slot) -> Part:
        part, held = slot.part, slot.last_ruling and slot.last_ruling.edition
        edition, serial = slot.offered
        was_lost = slot.ruled_at >= self._sent_at.get(serial, -math.inf)
        is_wanted = held != part.edition and (edition != part.edition or was_lost)
        if is_wanted:
            slot.offered = part.edition, self._serial
        return replace(
            part,
            age=time.monotonic() - slot.observed_at,
            finding=slot.finding.token if slot.finding else None,
            evidence=part.evidence if is_wanted else None,
        )

    def _deliver(self) -> bool:
        """Send the oldest few unconfirmed incidents. False if the socket is not ready for one."""
        now, oldest = time.monotonic(), self._outbox.oldest(_UNCONFIRMED)
        self._delivered_at = {key: at for key, at in self._delivered_at.items() if key in oldest}
        for key in oldest:
            if now - self._delivered_at.get(key, -math.inf) < RESEND_SECONDS:
                continue
            if not self._can_send():
                return False
            incident = self._outbox.read(*key)
            whole = key == self._wanted_whole
            data = protocol.encode(Delivery.of(incident, whole=whole)) if incident else b""
            if not 0 < len(data) <= protocol.MAX_MESSAGE_BYTES:
                if incident:
                    self._warn(f"incident {incident.id} is too large for the hub, and stays here")
                self._outbox.settle(*key)
                self._wake()
            elif self._send(data):
                self._delivered_at[key] = now
        return True

    def _receive(self) -> None:
        for _ in range(_PER_TURN):
            try:
                message = protocol.from_hub(self._socket.recv_multipart(zmq.NOBLOCK))
            except zmq.Again:
                return
            match message:
                case Answer() if message.serial in self._sent_at:
                    self._take_answer(message)
                case Notice(finding=finding) if len(self._findings) < protocol.MAX_PARTS:
                    self._findings[finding.token] = finding
                case Receipt(wants_whole=True):
                    self._wanted_whole = message.id, message.revision
                    self._delivered_at.pop(self._wanted_whole, None)
                case Receipt():
                    self._outbox.settle(message.id, message.revision)
                case None:
                    self.dropped += 1

    def _take_answer(self, answer: Answer) -> None:
        """Give each slot its ruling. The hub sends the findings just before their answer."""
        self._answered_at = self._sent_at[answer.serial]
        rulings = {ruling.part: ruling for ruling in answer.rulings}
        findings, self._findings = self._findings, {}
        for slot in self._slots:
            if (ruling := rulings.get(slot.part.id)) is None:
                continue
            slot.last_ruling, slot.ruled_at = ruling, self._answered_at
            slot.finding = findings.get(ruling.finding or "", slot.finding)
            if slot.heir and slot.finding:
                slot.heir()
            exited_for = slot.part.quiet + self._answered_at - slot.observed_at
            if slot.part.has_exited and ruling.state == "alone" and exited_for > EXITED_SECONDS:
                slot.is_withdrawn = True
