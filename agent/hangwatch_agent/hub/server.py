"""The hub's loop: read what nodes send, judge, answer, and store."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import zmq

from hangwatch.bus import hub_protocol as protocol
from hangwatch.bus.hub_protocol import Answer, Delivery, Notice, Report
from hangwatch.bus.publisher import Publisher
from hangwatch.bus.sockets import Listener
from hangwatch.cluster.wire import Finding
from hangwatch.incident.model import Incident
from hangwatch.tell.teller import Teller
from hangwatch.text import shorten
from hangwatch_agent.archive import Archive
from hangwatch_agent.hub.judging import FORGET_SECONDS, GroupJudge
from hangwatch_agent.hub.members import SILENCE_SECONDS
from hangwatch_agent.hub.storing import IncidentStore
from hangwatch_agent.metrics import Metrics
from hangwatch_agent.reporter import headline

TURN_SECONDS = 0.25
# A finding can be large, and a slow link needs time for one.
_RESEND_SECONDS = 5.0
_WRITING_SECONDS = 0.2
_WARNING_SECONDS = 60.0
_OPTIONS: dict[int, int] = {zmq.BACKLOG: 4096, zmq.RCVHWM: 8, zmq.SNDHWM: 64}


@dataclass
class _Connection:
    """`held` has, for each part of its last report, the token of the finding that it has."""

    serial: int = 0
    heard_at: float = 0.0
    held: dict[str, str | None] = field(default_factory=dict)
    notified_at: dict[str, float] = field(default_factory=dict)


class Hub:
    """Binds at once, or raises HangwatchError. `dropped` counts malformed messages."""

    def __init__(
        self,
        bind: str,
        folder: Path,
        *,
        publish: str | None,
        keys: Path | None,
        metrics: Metrics,
        log: Callable[[str], None],
        on_incident: tuple[str, ...] | None = None,
        webhook: str | None = None,
    ) -> None:
        self.dropped = 0
        self._metrics, self._log = metrics, log
        self._archive = Archive(folder)
        known = (entry.id for entry in self._archive.entries())
        self._teller = Teller(on_incident, webhook, lambda text: log(f"warning: {text}"), known)
        with contextlib.ExitStack() as stack:
            stack.callback(self._teller.close)
            self._listener = Listener(
                zmq.ROUTER, bind, keys, max_bytes=protocol.MAX_MESSAGE_BYTES, options=_OPTIONS
            )
            stack.callback(self._listener.close, 0.1)
            self._publisher = Publisher(publish, folder, keys) if publish else None
            if self._publisher:
                stack.callback(self._publisher.close)
            self._closing = stack.pop_all()
        self._socket = self._listener.socket
        self._group_judge = GroupJudge(time.monotonic(), self._warn)
        self._incidents = IncidentStore(folder, self._republish, self._warn)
        self._nodes: dict[bytes, _Connection] = {}
        self._unanswered: set[bytes] = set()
        self._notices: dict[str, zmq.Frame] = {}
        self._warned_at = -math.inf
        self._connected = self._silent = 0
        self._expose()

    def _expose(self) -> None:
        for name, meaning, read in (
            ("nodes", "Agents and commands that report.", lambda: self._connected),
            ("silent_nodes", "Silent parts of groups that still run.", lambda: self._silent),
            ("dropped_messages_total", "Malformed messages.", lambda: self.dropped),
            ("refused_parts_total", "Parts beyond the limit.", lambda: self._group_judge.refused),
            ("refused_keys_total", "Keys that are not allowed.", lambda: self._listener.refused),
        ):
            self._metrics.expose(f"hangwatch_hub_{name}", meaning, read)

    def announce(self) -> None:
        if self._publisher:
            self._log(f"publishing on {self._publisher.endpoint}")
        self._log(f"listening on {self._listener.endpoint}")

    def _republish(self, incident: Incident) -> None:
        self._archive.note(incident)
        self._metrics.count_incident(incident)
        if self._publisher:
            self._publisher.publish(incident)
        is_new = self._teller.tell(incident, self._archive.path(incident.id))
        # One that was joined here has had its line.
        if is_new and incident.fleet is None:
            self._log(shorten(f"{incident.id} from {incident.host}: {headline(incident)}", 2000))

    def _warn(self, message: str) -> None:
        if time.monotonic() - self._warned_at > _WARNING_SECONDS:
            self._warned_at = time.monotonic()
            self._log(f"warning: {message}")

    def turn(self) -> None:
        """Takes about `TURN_SECONDS`."""
        started, idle = time.monotonic(), 0.0
        while time.monotonic() < (until := started + TURN_SECONDS):
            if not self._receive():
                self._write(time.monotonic())
                before = time.monotonic()
                wait = min(until, self._incidents.next_due_at) - before
                self._socket.poll(math.ceil(max(wait, 0) * 1000))
                idle += time.monotonic() - before
        self._judge(time.monotonic())
        self._write(time.monotonic())
        self._metrics.observe_loop(time.monotonic() - started - idle)

    def _receive(self) -> bool:
        try:
            route, *frames = self._socket.recv_multipart(zmq.NOBLOCK)
        except zmq.Again:
            return False
        now = time.monotonic()
        match protocol.from_node(frames):
            case Report() as report:
                node = self._nodes.setdefault(route, _Connection())
                node.serial, node.heard_at = report.serial, now
                node.held = {part.id: part.finding for part in report.parts}
                self._group_judge.take_report(report, route, now)
                self._unanswered.add(route)
            case Delivery() as delivery:
                if request := self._incidents.add_delivery(delivery, route, now):
                    self._send(route, protocol.encode(request))
            case None:
                self.dropped += 1
                self._warn("dropped a malformed message; is a node's hangwatch another version?")
        return True

    def _write(self, now: float) -> None:
        for route, receipt in self._incidents.write_due(now, _WRITING_SECONDS):
            self._send(route, protocol.encode(receipt))

    def _judge(self, now: float) -> None:
        for finding, group in self._group_judge.judge(now):
            self._log(
                f"{finding.incident.id}: {finding.incident.cause}: {finding.incident.summary}"
            )
            self._incidents.add_finding(finding.incident, now)
            # All hear of it at once: the first node to end its ranks takes the others' along.
            self._unanswered |= {member.route for member in group.members} & self._nodes.keys()
        for route in self._unanswered:
            self._answer(route, self._nodes[route], now)
        self._unanswered, self._notices = set(), {}
        self._nodes = {r: n for r, n in self._nodes.items() if now - n.heard_at < FORGET_SECONDS}
        self._connected = sum(now - n.heard_at < SILENCE_SECONDS for n in self._nodes.values())
        running = [t for t in self._group_judge.groups if any(m.is_live(now) for m in t.members)]
        self._silent = sum(member.is_silent(now) for group in running for member in group.members)
        self._metrics.set_jobs(len(running))

    def _answer(self, route: bytes, node: _Connection, now: float) -> None:
        members = [
            self._group_judge.members[part]
            for part in node.held
            if part in self._group_judge.members
        ]
        node.notified_at = {
            t: at for t, at in node.notified_at.items() if now - at < _RESEND_SECONDS
        }
        for member in members:
            finding = member.finding
            if finding and finding.token not in (node.held[member.part.id], *node.notified_at):
                node.notified_at[finding.token] = now
                self._send(route, self._notice(finding))
        rulings = tuple(member.ruling for member in members if member.ruling)
        self._send(route, protocol.encode(Answer(serial=node.serial, rulings=rulings)))

    def _notice(self, finding: Finding) -> zmq.Frame:
        """One buffer, however many nodes it goes to."""
        if finding.token not in self._notices:
            self._notices[finding.token] = zmq.Frame(protocol.encode(Notice(finding=finding)))
        return self._notices[finding.token]

    def _send(self, route: bytes, message: bytes | zmq.Frame) -> None:
        """A ROUTER drops what a node cannot take, and that node asks again."""
        self._socket.send(route, zmq.SNDMORE)
        self._socket.send(message)

    def prune(self, max_age: float, max_bytes: int) -> None:
        try:
            self._archive.prune(max_age, max_bytes)
        except OSError as error:
            self._warn(f"cannot delete old incidents: {error}")

    def close(self) -> None:
        self._write(math.inf)
        self._incidents.close()
        self._closing.close()
