"""The incidents that the hub has not yet confirmed.

Each has an empty file beside it, so that the next process to use the folder delivers what this
one could not.
"""

import contextlib
import os
import re
import threading
from itertools import islice
from pathlib import Path

from hangwatch import trust
from hangwatch.bus.hub_protocol import MALFORMED
from hangwatch.bus.journal import read_stored
from hangwatch.cluster.wire import FleetIncident
from hangwatch.incident.model import Incident
from hangwatch.incident.reading import decode_keeping_unknown
from hangwatch.incident.store import encode

MAX_UNWRITTEN = 64
_MARK = re.compile(r"\.(.+)\.(\d{1,9})\.unsent", re.ASCII)


class Outbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._revisions: dict[str, list[int]] = {}
        self._unwritten: dict[str, Incident] = {}
        with contextlib.suppress(OSError):
            for match in filter(None, map(_MARK.fullmatch, sorted(os.listdir(folder)))):
                self._revisions.setdefault(match[1], []).append(int(match[2]))

    def __bool__(self) -> bool:
        return bool(self._revisions)

    def _mark(self, identifier: str, revision: int) -> Path:
        return self._folder / f".{identifier}.{revision}.unsent"

    def _unmark(self, identifier: str, revision: int) -> None:
        with contextlib.suppress(OSError):
            self._mark(identifier, revision).unlink()

    def add(self, incident: Incident, *, is_stored: bool) -> None:
        with self._lock:
            earlier = self._revisions.get(incident.id, [])
            self._revisions[incident.id] = [incident.revision]
            self._unwritten.pop(incident.id, None)
            if is_stored:
                with contextlib.suppress(OSError):
                    os.close(
                        trust.open_to_append(self._mark(incident.id, incident.revision), 0o666)
                    )
            elif len(self._unwritten) < MAX_UNWRITTEN:
                self._unwritten[incident.id] = incident
            for revision in set(earlier) - {incident.revision}:
                self._unmark(incident.id, revision)

    def oldest(self, count: int) -> list[tuple[str, int]]:
        """Ids, each with its latest revision."""
        with self._lock:
            return [(i, max(revisions)) for i, revisions in islice(self._revisions.items(), count)]

    def read(self, identifier: str, revision: int) -> FleetIncident | None:
        """That revision or a later one. None if it has been deleted or damaged meanwhile."""
        unwritten = self._unwritten.get(identifier)
        with contextlib.suppress(*MALFORMED):
            path = self._folder / f"{identifier}.json"
            data = encode(unwritten) if unwritten else read_stored(path)
            incident = decode_keeping_unknown(data or b"", FleetIncident)
            if incident.id == identifier and incident.revision >= revision:
                return incident
        return None

    def settle(self, identifier: str, through: int) -> None:
        with self._lock:
            revisions = self._revisions.get(identifier, [])
            for revision in [revision for revision in revisions if revision <= through]:
                revisions.remove(revision)
                self._unmark(identifier, revision)
            if not revisions:
                self._revisions.pop(identifier, None)
                self._unwritten.pop(identifier, None)
