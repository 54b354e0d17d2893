"""The incidents that the hub has not yet confirmed.

Each has an empty file beside it, so that the next process to use the folder delivers what this
one could not.
"""

import contextlib
import os
import re
import threading
from pathlib import Path

import msgspec

from hangwatch.bus.hub_protocol import MALFORMED
from hangwatch.bus.journal import read_stored
from hangwatch.incident.model import Incident
from hangwatch.incident.store import encode
from hangwatch.judge.fleet_model import FleetIncident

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

    def add(self, incident: Incident, *, is_stored: bool) -> None:
        with self._lock:
            self._revisions.setdefault(incident.id, []).append(incident.revision)
            self._unwritten.pop(incident.id, None)
            if is_stored:
                with contextlib.suppress(OSError):
                    self._mark(incident.id, incident.revision).open("xb").close()
            elif len(self._unwritten) < MAX_UNWRITTEN:
                self._unwritten[incident.id] = incident

    def oldest(self) -> FleetIncident | None:
        """Its latest revision. Those that were deleted or damaged meanwhile are given up."""
        while True:
            with self._lock:
                if (identifier := next(iter(self._revisions), None)) is None:
                    return None
                revisions = list(self._revisions[identifier])
                unwritten = self._unwritten.get(identifier)
            path = self._folder / f"{identifier}.json"
            with contextlib.suppress(*MALFORMED):
                data = encode(unwritten) if unwritten else read_stored(path)
                incident = msgspec.json.decode(data or b"", type=FleetIncident)
                if incident.id == identifier and incident.revision >= min(revisions):
                    return incident
            self.settle(identifier, max(revisions))

    def settle(self, identifier: str, through: int) -> None:
        with self._lock:
            revisions = self._revisions.get(identifier, [])
            for revision in [revision for revision in revisions if revision <= through]:
                revisions.remove(revision)
                with contextlib.suppress(OSError):
                    self._mark(identifier, revision).unlink()
            if not revisions:
                self._revisions.pop(identifier, None)
                self._unwritten.pop(identifier, None)
