"""An index of the incident files. They are the only record of what has been reported."""

import contextlib
import os
import stat
import threading
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from hangwatch.incident.model import CiJob, Incident, Job
from hangwatch.incident.reading import MAX_BYTES
from hangwatch.linux import procfs

_ABANDONED_SECONDS = 3600


class _Listed(msgspec.Struct):
    pid: int


class _Heading(msgspec.Struct):
    """The few fields that are indexed; decoding skips the rest."""

    id: str
    created_at: str
    kind: str
    revision: int = 1
    status: str = "reported"
    test: str | None = None
    job: Job | None = None
    processes: tuple[_Listed, ...] = ()


class Entry(NamedTuple):
    id: str
    created_at: str
    kind: str
    revision: int
    status: str
    test: str | None
    job_pid: int | None
    uid: int | None
    ci: CiJob | None
    pids: tuple[int, ...]
    size: int
    written_at: float

    def may_be_about(self, start: int) -> bool:
        """Whether a process with this start time is older than the incident. Pids are reused."""
        created = datetime.fromisoformat(self.created_at.replace("Z", "+00:00")).timestamp()
        return time.time() - procfs.age_seconds(start) <= created + 1


def _entry(incident: Incident | _Heading, status: os.stat_result) -> Entry:
    job = incident.job
    return Entry(
        id=incident.id,
        created_at=incident.created_at,
        kind=incident.kind,
        revision=incident.revision,
        status=incident.status,
        test=incident.test,
        job_pid=job.pid if job else None,
        uid=job.uid if job else None,
        ci=job.ci if job else None,
        pids=tuple(process.pid for process in incident.processes),
        size=status.st_size,
        written_at=status.st_mtime,
    )


class Archive:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._entries: dict[str, Entry] = {}
        for path in folder.glob("*.json"):
            # Anything else in the folder is somebody else's, and is left alone.
            with contextlib.suppress(OSError, ValueError, msgspec.MsgspecError, RecursionError):
                heading = msgspec.json.decode(self.read(path.stem), type=_Heading)
                time.strptime(heading.created_at, "%Y-%m-%dT%H:%M:%SZ")
                if heading.id == path.stem:
                    self._entries[heading.id] = _entry(heading, path.lstat())

    def path(self, identifier: str) -> Path:
        return self.folder / f"{identifier}.json"

    def read(self, identifier: str) -> bytes:
        """Raises OSError. The folder may be one that others can write to."""
        fd = os.open(self.path(identifier), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with open(fd, "rb") as file:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid():
                raise PermissionError(f"{identifier} is not an incident of ours")
            return file.read(min(status.st_size, MAX_BYTES))

    def entries(self) -> list[Entry]:
        """Oldest first."""
        with self._lock:
            return sorted(self._entries.values())

    def note(self, incident: Incident) -> None:
        with contextlib.suppress(OSError), self._lock:
            self._entries[incident.id] = _entry(incident, self.path(incident.id).lstat())

    def prune(self, max_age: float, max_bytes: int) -> int:
        """Returns how many went. Room is taken from the user who has most, so that one noisy job
        cannot push out everybody else's incidents."""
        now, entries = time.time(), sorted(self.entries(), key=lambda entry: entry.written_at)
        doomed = [entry for entry in entries if now - entry.written_at > max_age]
        sizes: Counter[int | None] = Counter()
        newest_first: dict[int | None, list[Entry]] = {}
        for entry in reversed(entries[len(doomed) :]):
            sizes[entry.uid] += entry.size
            if entry is not entries[-1]:
                newest_first.setdefault(entry.uid, []).append(entry)
        while sizes.total() > max_bytes and any(newest_first.values()):
            uid = max(filter(newest_first.get, newest_first), key=sizes.__getitem__)
            doomed.append(newest_first[uid].pop())
            sizes[uid] -= doomed[-1].size
        for entry in doomed:
            self.path(entry.id).unlink(missing_ok=True)
            with self._lock:
                self._entries.pop(entry.id, None)
        for path in self.folder.glob(f".*.{'[0-9a-f]' * 8}.tmp"):
            with contextlib.suppress(FileNotFoundError):
                if now - path.lstat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        return len(doomed)
