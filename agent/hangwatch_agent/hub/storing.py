"""The hub's incident store: what nodes deliver, with one file for a joined incident's copies."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from hangwatch.bus.hub_protocol import MALFORMED, Delivery, Receipt
from hangwatch.bus.journal import read_stored
from hangwatch.cluster.wire import FleetIncident
from hangwatch.explain import joined
from hangwatch.incident import store
from hangwatch.incident.model import Incident, NodeOutcome, Status
from hangwatch.incident.reading import decode_keeping_unknown

# Every node of a group delivers its copy at about the same time, and one write serves many.
REWRITE_SECONDS_PER_NODE = 0.002
LONGEST_REWRITE_SECONDS = 2.0
RETRY_SECONDS = 2.0
MAX_PENDING = 4096
_REMEMBERED = 10_000
_PRECEDENCE: tuple[Status, ...] = ("ending", "ended", "recovered")


def _overall(statuses: set[Status]) -> Status:
    """A status that only a newer node knows still says more than `reported`."""
    newer = sorted(statuses - {*_PRECEDENCE, "reported"})
    return next((status for status in (*_PRECEDENCE, *newer) if status in statuses), "reported")


def _rewrite_delay(written: Incident) -> float:
    nodes = written.fleet.nodes if written.fleet else 0
    return min(nodes * REWRITE_SECONDS_PER_NODE, LONGEST_REWRITE_SECONDS)


def _receipts(identifier: str, revisions: dict[bytes, int]) -> Iterator[tuple[bytes, Receipt]]:
    for route, revision in revisions.items():
        yield route, Receipt(id=identifier, revision=revision)


@dataclass
class _Draft:
    """The next revision of one incident, and the deliveries that it will confirm."""

    incident: FleetIncident | None
    due_at: float
    written: int = 0
    is_changed: bool = False
    outcomes: dict[tuple[str, int | None], NodeOutcome] = field(default_factory=dict)
    receipts: dict[bytes, int] = field(default_factory=dict)

    def take(self, new: FleetIncident) -> None:
        old = self.incident
        is_later = old is not None and old.fleet is None and new.revision > old.revision
        if old is None or is_later or new.improves_on(old):
            self.incident, self.is_changed = new, True

    def take_outcome(self, copy: FleetIncident) -> None:
        job_pid = copy.job.pid if copy.job else None
        known = self.outcomes.get(key := (copy.host, job_pid))
        if known is None or known.revision < copy.revision:
            self.is_changed = True
            self.outcomes[key] = NodeOutcome(
                host=copy.host,
                job_pid=job_pid,
                revision=copy.revision,
                status=copy.status,
                decision=copy.decision,
                actions=copy.actions,
            )

    def finished(self) -> FleetIncident:
        incident = self.incident
        assert incident is not None
        if incident.fleet is None:
            return incident
        outcomes = tuple(self.outcomes.values())
        statuses, hosts = {outcome.status for outcome in outcomes}, defaultdict(list)
        for outcome in outcomes:
            hosts[outcome.decision or outcome.status].append(outcome.host)
        return replace(
            incident,
            revision=self.written + 1,
            status=_overall(statuses),
            decision=joined.decisions(hosts) or None,
            # An action's pid means nothing without its host.
            actions=(),
            fleet=replace(incident.fleet, outcomes=outcomes),
        )


class _Write(NamedTuple):
    """A revision on its way to the disk, and the deliveries that it confirms."""

    incident: FleetIncident
    receipts: dict[bytes, int]
    saved: futures.Future[Path]


class IncidentStore:
    """`on_write` is given each revision, and `on_failure` the reason when one cannot be saved.

    A thread does the writing: a busy disk takes longer to sync than nodes wait for an answer.
    """

    def __init__(
        self, folder: Path, on_write: Callable[[Incident], None], on_failure: Callable[[str], None]
    ) -> None:
        self._folder, self._on_write, self._on_failure = folder, on_write, on_failure
        self._drafts: dict[str, _Draft] = {}
        self._started_at = time.time()
        self._announced: dict[str, int] = {}
        self._writer = futures.ThreadPoolExecutor(1, "hangwatch-hub-store")
        self._write: _Write | None = None

    @property
    def next_due_at(self) -> float:
        return min((draft.due_at for draft in self._drafts.values()), default=math.inf)

    def _draft(self, identifier: str, now: float) -> _Draft:
        if identifier not in self._drafts:
            draft = self._drafts[identifier] = _Draft(None, now)
            with contextlib.suppress(*MALFORMED):
                data = read_stored(self._folder / f"{identifier}.json")
                draft.incident = stored = decode_keeping_unknown(data or b"", FleetIncident)
                draft.written = stored.revision
                draft.due_at = now + _rewrite_delay(stored)
                if stored.fleet:
                    draft.outcomes = {(o.host, o.job_pid): o for o in stored.fleet.outcomes}
        return self._drafts[identifier]

    def add_finding(self, incident: FleetIncident, now: float) -> None:
        self._draft(incident.id, now).take(incident)

    def add_delivery(self, delivery: Delivery, route: bytes, now: float) -> Receipt | None:
        """Returns a request for the whole. One that gets no receipt at all is sent again."""
        incident = delivery.incident
        if incident.id not in self._drafts and len(self._drafts) >= MAX_PENDING:
            return None
        draft = self._draft(incident.id, now)
        if not delivery.is_brief:
            draft.take(incident)
        elif draft.incident is None or incident.improves_on(draft.incident):
            return Receipt(id=incident.id, revision=incident.revision, wants_whole=True)
        if incident.fleet:
            draft.take_outcome(incident)
        draft.receipts[route] = incident.revision
        return None

    def write_due(self, now: float, seconds: float) -> Iterator[tuple[bytes, Receipt]]:
        """Write for at most `seconds`, and yield the receipts that are now owed."""
        until = time.monotonic() + seconds
        yield from self._await_write(now, until)
        for identifier, draft in list(self._drafts.items()):
            if self._write or time.monotonic() > until:
                return
            if draft.due_at > now:
                continue
            if draft.is_changed:
                incident = draft.finished()
                saved = self._writer.submit(store.save, self._folder, incident)
                self._write = _Write(incident, draft.receipts, saved)
                draft.is_changed, draft.receipts = False, {}
                yield from self._await_write(now, until)
            else:
                del self._drafts[identifier]
                if draft.incident and self._is_news(draft.incident):
                    self._announce(draft.incident)
                yield from _receipts(identifier, draft.receipts)

    def close(self) -> None:
        """The last write is announced however long it takes: the next hub would not do so."""
        self._writer.shutdown()
        list(self._await_write(math.inf, time.monotonic()))

    def _await_write(self, now: float, until: float) -> Iterator[tuple[bytes, Receipt]]:
        """Its draft stays, since deliveries may have changed that in the meantime."""
        write = self._write
        if write is None or futures.wait([write.saved], until - time.monotonic()).not_done:
            return
        self._write, draft = None, self._drafts[write.incident.id]
        try:
            write.saved.result()
        except OSError as error:
            self._on_failure(f"cannot write incidents to {self._folder}: {error.strerror}")
            draft.is_changed, draft.due_at = True, now + RETRY_SECONDS
            draft.receipts = write.receipts | draft.receipts
            return
        if not draft.is_changed:
            draft.incident = write.incident
        draft.written = write.incident.revision
        draft.due_at = now + _rewrite_delay(write.incident)
        self._announce(write.incident)
        yield from _receipts(write.incident.id, write.receipts)

    def _is_news(self, stored: Incident) -> bool:
        """A node that was started in the hub's own folder has written the file itself."""
        if self._announced.get(stored.id, 0) >= stored.revision:
            return False
        try:
            return (self._folder / f"{stored.id}.json").stat().st_mtime > self._started_at
        except OSError:
            return False

    def _announce(self, incident: Incident) -> None:
        self._announced.pop(incident.id, None)
        self._announced[incident.id] = incident.revision
        if len(self._announced) > _REMEMBERED:
            del self._announced[next(iter(self._announced))]
        self._on_write(incident)
