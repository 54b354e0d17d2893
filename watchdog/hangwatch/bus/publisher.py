"""The publisher: plain topics and the reliable stream, on one XPUB socket."""

import contextlib
import math
import os
import threading
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import msgspec
import zmq

from hangwatch.bus import protocol
from hangwatch.bus.journal import Journal
from hangwatch.bus.protocol import Request
from hangwatch.bus.sockets import Listener
from hangwatch.bus.threads import start_thread
from hangwatch.incident.model import Incident
from hangwatch.incident.store import encode

# A subscriber that was there first retries every 100 to 200 ms. Plain messages wait for it.
JOIN_SECONDS = 0.5
MAX_FRAME_BYTES = 64 << 10
MAX_READERS = 1024
_LINGER_SECONDS = 0.25
_CLOSE_SECONDS = 0.9
# Of incidents or of incoming frames, so that neither starves the other.
_PER_TURN = 256


@dataclass
class _Reader:
    """A reliable subscriber. It gets one batch for each request, so nothing piles up for it."""

    request: Request
    received: int
    sent: int
    answer_by: float | None


class Publisher:
    """Binds at once, or raises HangwatchError. All sending happens in a thread of its own.

    `dropped` counts malformed and oversized messages, and `endpoint` is where it listens.
    """

    def __init__(self, endpoint: str, store: Path, keys: Path | None = None) -> None:
        self.dropped = 0
        self._journal = Journal(store)
        # In manual mode we say what each peer gets, so a subscriber to "" gets only incidents.
        self._listener = Listener(
            zmq.XPUB, endpoint, keys, max_bytes=MAX_FRAME_BYTES, options={zmq.XPUB_MANUAL: 1}
        )
        self.endpoint = self._listener.endpoint
        self._socket = self._listener.socket
        self._joined_at = time.monotonic() + JOIN_SECONDS
        self._close_by = math.inf
        self._queue: deque[Incident] = deque()
        self._plain: list[tuple[bytes, bytes]] = []
        self._readers: dict[str, _Reader] = {}
        self._is_out_of_step = False
        self._lock = threading.RLock()
        self._is_running = True
        self._wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._thread = start_thread("hangwatch-publisher", self._run)

    @property
    def refused(self) -> int:
        """Connections whose key was not in the allow-list."""
        return self._listener.refused

    def publish(self, incident: Incident) -> None:
        """Call after each write, with a higher `revision` for each. Never blocks or raises."""
        with self._lock:
            if self._is_running:
                self._queue.append(incident)
                os.eventfd_write(self._wakeup, 1)

    def close(self) -> None:
        """Deliver what is pending, and return within a second whatever subscribers do."""
        with self._lock:
            if self._is_running:
                self._close_by = min(self._close_by, time.monotonic() + JOIN_SECONDS)
                os.eventfd_write(self._wakeup, 1)
        self._thread.join(_CLOSE_SECONDS)

    def __enter__(self) -> "Publisher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self) -> None:
        poller = zmq.Poller()
        poller.register(self._socket, zmq.POLLIN)
        poller.register(self._wakeup, zmq.POLLIN)
        try:
            while True:
                with contextlib.suppress(BlockingIOError):
                    os.eventfd_read(self._wakeup)
                # Read first: whatever was published before close() is then in the queue.
                now, close_by = time.monotonic(), self._close_by
                self._receive()
                self._send_plain(now)
                for reader in self._readers.values():
                    if self._due(reader) <= now:
                        self._send_batch(reader)
                if close_by < math.inf and (now >= close_by or self._is_delivered()):
                    return
                wait = self._next_turn() - time.monotonic()
                poller.poll(None if wait == math.inf else math.ceil(max(wait, 0) * 1000))
        finally:
            with self._lock:
                self._is_running = False
            os.close(self._wakeup)
            self._listener.close(_LINGER_SECONDS)

    def _next_turn(self) -> float:
        if self._queue:
            return 0
        held_until = self._joined_at if self._plain else math.inf
        return min(self._close_by, held_until, *map(self._due, self._readers.values()))

    def _is_delivered(self) -> bool:
        behind = (reader.received < self._journal.head for reader in self._readers.values())
        return not (self._queue or self._plain or any(behind))

    def _send_plain(self, now: float) -> None:
        for _ in range(min(len(self._queue), _PER_TURN)):
            incident = self._queue.popleft()
            try:
                body = encode(incident)
            except (TypeError, ValueError, msgspec.EncodeError):
                self.dropped += 1
                continue
            self._journal.append(incident.id, body)
            self._plain.append((protocol.INCIDENT_TOPIC + incident.kind.encode(), body))
        if now >= self._joined_at:
            for message in self._plain:
                self._socket.send_multipart(message)
            self._plain.clear()

    def _due(self, reader: _Reader) -> float:
        """When the reader's next batch is to go out."""
        is_last_chance = self._close_by < math.inf
        if reader.sent < self._journal.head and (reader.answer_by is not None or is_last_chance):
            return 0
        return math.inf if reader.answer_by is None else reader.answer_by

    def _send_batch(self, reader: _Reader) -> None:
        batch, bodies = self._journal.read(reader.sent)
        header = msgspec.json.encode(batch)
        self._socket.send_multipart([reader.request.reply_topic, header, *bodies])
        reader.sent, reader.answer_by = batch.through, None

    def _receive(self) -> None:
        for _ in range(_PER_TURN):
            try:
                frame = self._socket.recv(zmq.NOBLOCK)
            except zmq.Again:
                self._is_out_of_step = False
                return
            self._take(frame[:1], frame[1:])

    def _take(self, verb: bytes, topic: bytes) -> None:
        """Handle one frame. SUBSCRIBE on a manual XPUB applies to the peer that sent it."""
        if verb not in (protocol.SUBSCRIBE, protocol.UNSUBSCRIBE):
            # libzmq queues a sender only for subscriptions, but takes one off for every frame. So
            # until the queue is empty, the peer may be that of a later frame.
            self._is_out_of_step = True
            self.dropped += 1
        request = Request.decode(topic)
        if verb == protocol.UNSUBSCRIBE and request:
            # Also how libzmq tells of a peer that has gone.
            reader = self._readers.get(request.reader)
            if reader and reader.request == request:
                del self._readers[request.reader]
        elif verb == protocol.SUBSCRIBE and request:
            self._take_request(request)
        elif verb == protocol.SUBSCRIBE:
            if len(topic) > protocol.MAX_REQUEST_BYTES or topic.startswith(protocol.RELIABLE_TOPIC):
                self.dropped += 1
            else:
                # A SUB socket filters again by itself, whichever kinds it asked for.
                self._socket.set(zmq.SUBSCRIBE, protocol.INCIDENT_TOPIC)
        if self._is_out_of_step:
            # No plain subscriber may be left out. A new reader ignores this, and reconnects.
            self._socket.set(zmq.SUBSCRIBE, protocol.INCIDENT_TOPIC)

    def _take_request(self, request: Request) -> None:
        is_ours = request.publisher == self._journal.publisher
        after = request.after if is_ours else 0
        known = self._readers.get(request.reader)
        if after > self._journal.head or (not known and len(self._readers) >= MAX_READERS):
            self.dropped += 1
            return
        if not self._is_out_of_step:
            self._socket.set(zmq.SUBSCRIBE, request.reply_topic)
        self._readers[request.reader] = _Reader(
            request=request,
            received=after,
            # While closing, batches run ahead of requests.
            sent=max(after, known.sent) if known and self._close_by < math.inf else after,
            answer_by=time.monotonic() + protocol.LIVENESS_SECONDS if is_ours else 0,
        )
