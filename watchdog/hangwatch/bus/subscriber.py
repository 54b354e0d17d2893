"""A subscriber that gets every incident once, however late, slow or often disconnected it is."""

import math
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import zmq
from zmq.utils.monitor import recv_monitor_message

from hangwatch.bus import protocol
from hangwatch.bus.endpoints import AGENT_ENDPOINT, Ipc
from hangwatch.bus.protocol import Batch, Request
from hangwatch.bus.sockets import Context, Dialer
from hangwatch.errors import HangwatchError
from hangwatch.incident.model import Incident
from hangwatch.incident.reading import decode_incident

SILENCE_SECONDS = 5 * protocol.LIVENESS_SECONDS
_LONGEST_SILENCE_SECONDS = 60.0
_HANDSHAKE_FAILURES = (
    zmq.Event.HANDSHAKE_FAILED_AUTH
    | zmq.Event.HANDSHAKE_FAILED_PROTOCOL
    | zmq.Event.HANDSHAKE_FAILED_NO_DETAIL
)


@dataclass(frozen=True)
class Delivery:
    """One write of an incident. `data` is the file's bytes."""

    incident: Incident
    data: bytes
    publisher: str
    sequence: int


class Subscriber:
    """Yields what the publisher's store holds, oldest first, and then each write as it happens.

    No revision is delivered twice, or after a later one. To go on from where an earlier program
    ended, pass its `seen`. `on_notice` is told in a sentence when the publisher falls silent or
    is back, and when something was lost; `is_live`, `gaps` and `dropped` say the same to programs.
    Use it from one thread.
    """

    def __init__(
        self,
        endpoint: str = AGENT_ENDPOINT,
        keys: Path | None = None,
        *,
        seen: Mapping[str, int] | None = None,
        on_notice: Callable[[str], object] = lambda _: None,
    ) -> None:
        self.seen = dict(seen or {})
        self.is_live = False
        self.gaps = 0
        self.dropped = 0
        self._on_notice = on_notice
        self._dialer = Dialer(endpoint, keys, max_bytes=protocol.MAX_INCIDENT_BYTES)
        self._check_permission()
        self._pending: deque[Delivery] = deque()
        self._request = Request("", protocol.NO_PUBLISHER, 0, 0)
        self._silence_limit = SILENCE_SECONDS
        self._silence: str | None = None
        self._context: Context = zmq.Context()
        self._overheard: list[bytes] = []
        self._plain_from = math.inf
        try:
            # Another program may pass incidents on through a plain PUB socket, which never answers.
            self._plain = self._dialer.socket(self._context, zmq.SUB)
            self._plain.subscribe(protocol.INCIDENT_TOPIC)
            self._dialer.connect(self._plain)
            self._connect()
        except HangwatchError:
            self.close()
            raise

    def receive(self, timeout: float | None = None) -> Delivery | None:
        """The next write, or None after `timeout` seconds. Raises HangwatchError if refused."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while (delivery := self._next_unseen()) is None:
            release_at = self._plain_from if self._overheard else math.inf
            wait = min(deadline, self._answer_by, release_at) - time.monotonic()
            ready = dict(self._poller.poll(math.ceil(max(wait, 0) * 1000)))
            if self._socket in ready:
                self._take(self._socket.recv_multipart())
            elif self._monitor in ready:
                self._take_failure(recv_monitor_message(self._monitor)["event"])
            else:
                self._take_plain(self._plain in ready)
            if self._pending:
                continue
            if time.monotonic() >= self._answer_by and not self._socket.poll(0):
                self._start_over()
            if time.monotonic() >= deadline:
                break
        return delivery

    def __iter__(self) -> Iterator[Delivery]:
        return iter(self.receive, None)

    def close(self) -> None:
        self._context.destroy(linger=0)

    def __enter__(self) -> "Subscriber":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _next_unseen(self) -> Delivery | None:
        while self._pending:
            delivery = self._pending.popleft()
            incident = delivery.incident
            if incident.id not in self.seen or incident.revision > self.seen[incident.id]:
                self.seen[incident.id] = incident.revision
                return delivery
        return None

    def _connect(self) -> None:
        self._socket = self._dialer.socket(self._context, zmq.XSUB)
        name = os.urandom(8).hex()
        self._monitor = self._socket.get_monitor_socket(_HANDSHAKE_FAILURES, f"inproc://{name}")
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)
        if not self._plain.closed:
            self._poller.register(self._plain, zmq.POLLIN)
        self._dialer.connect(self._socket)
        self._has_failed_handshake = False
        self._ask(self._request._replace(reader=name))

    def _ask(self, request: Request) -> None:
        """A request is a subscription, so libzmq repeats it to a restarted publisher."""
        self._socket.send(protocol.SUBSCRIBE + request.encode())
        if request.reader == self._request.reader:
            self._socket.send(protocol.UNSUBSCRIBE + self._request.encode())
        self._request = request
        self._answer_by = time.monotonic() + self._silence_limit

    def _take(self, frames: list[bytes]) -> None:
        if frames[0].startswith(protocol.INCIDENT_TOPIC):
            return
        if (batch := self._decode_batch(frames)) is None:
            self.dropped += 1
            return
        request = self._request
        if batch.after != (request.after if batch.publisher == request.publisher else 0):
            return  # The second answer to a request that a reconnection repeated.
        if not self._plain.closed:
            self._poller.unregister(self._plain)
            self._plain.close(linger=0)
            self._overheard.clear()
        self._silence_limit = SILENCE_SECONDS
        self._ask(Request(request.reader, batch.publisher, batch.through, request.serial + 1))
        notices = [f"{self._dialer.address} answers"] if self._silence else []
        self.is_live, self._silence = True, None
        if batch.gap:
            self.gaps += 1
            notices.append("missed incidents that are no longer in the publisher's store")
        for sequence, data in zip(batch.sequences, frames[2:], strict=True):
            notices += self._accept(data, batch.publisher, sequence)
        for notice in notices:
            self._on_notice(notice)

    def _take_plain(self, has_message: bool) -> None:
        """Accept messages on the plain topics.

        The first are held back a moment, in case the reliable stream delivers them in order.
        """
        if has_message:
            self._overheard.append(self._plain.recv_multipart()[-1])
            self._plain_from = min(self._plain_from, time.monotonic() + protocol.LIVENESS_SECONDS)
        while self._overheard and time.monotonic() >= self._plain_from:
            for notice in self._accept(self._overheard.pop(0), protocol.NO_PUBLISHER, 0):
                self._on_notice(notice)

    def _accept(self, data: bytes, publisher: str, sequence: int) -> list[str]:
        """Queue the incident in `data`. If it cannot be read, return a notice that says so."""
        try:
            self._pending.append(Delivery(decode_incident(data), data, publisher, sequence))
        except HangwatchError as error:
            self.dropped += 1
            return [f"dropped message {sequence}: {error}"]
        return []

    def _decode_batch(self, frames: list[bytes]) -> Batch | None:
        if len(frames) < 2 or frames[0] != self._request.reply_topic:
            return None
        try:
            batch = msgspec.json.decode(frames[1], type=Batch)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return None
        is_whole = len(batch.sequences) == len(frames) - 2
        return batch if is_whole and batch.after <= batch.through <= batch.head else None

    def _take_failure(self, event: int) -> None:
        if event == zmq.Event.HANDSHAKE_FAILED_AUTH:
            raise HangwatchError(
                f"{self._dialer.address} refused this key: it is not in the server's allow-list"
            )
        # Also what a publisher that exits in mid-handshake looks like, so it is only a hint.
        self._has_failed_handshake = True

    def _start_over(self) -> None:
        """Reconnect with a new socket.

        libzmq gives up for good after some failures, and cannot see a peer that lost power.
        """
        self._check_permission()
        silence = f"no answer from {self._dialer.address}"
        if self._has_failed_handshake:
            silence += ": the handshake fails, so check --keys on both sides"
        self._socket.disable_monitor()
        self._monitor.close(linger=0)
        self._socket.close()
        # A slow link may need longer for one large incident.
        self._silence_limit = min(2 * self._silence_limit, _LONGEST_SILENCE_SECONDS)
        self._connect()
        self.is_live = False
        if silence != self._silence:
            self._silence = silence
            self._on_notice(f"{silence}; still trying")

    def _check_permission(self) -> None:
        """Raise if we may not connect to an ipc socket, which libzmq would retry silently."""
        address = self._dialer.address
        if not isinstance(address, Ipc):
            return
        try:
            if not stat.S_ISSOCK(os.stat(address.path).st_mode):
                raise HangwatchError(f"cannot connect to {address}: the path is not a socket")
            if os.access(address.path, os.W_OK, effective_ids=True):
                return
        except PermissionError:
            pass
        except OSError:
            return  # Its publisher may yet start.
        raise HangwatchError(
            f"cannot connect to {address}: permission denied; run as the publisher's user or root"
        )
