"""One publisher's numbered list of incidents: recent writes in memory, the rest in the store."""

import bisect
import contextlib
import os
import stat
from collections import deque
from pathlib import Path
from typing import NamedTuple

from hangwatch import trust
from hangwatch.bus.protocol import MAX_INCIDENT_BYTES, Batch

MEMORY_BYTES = 8 << 20
BATCH_BYTES = 256 << 10
BATCH_ENTRIES = 256
_COMPACT_FROM = 1024


def read_stored(path: Path) -> bytes | None:
    """The store of `run` is in the job's reach: it may hold links, pipes and forgeries."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with contextlib.suppress(OSError), open(os.open(path, flags), "rb") as file:
        status = os.fstat(file.fileno())
        is_ours = stat.S_ISREG(status.st_mode) and not trust.is_stranger(status.st_uid)
        if is_ours and status.st_size <= MAX_INCIDENT_BYTES:
            return file.read(status.st_size)
    return None


class _Entry(NamedTuple):
    sequence: int
    name: str


class Journal:
    """Numbers start at 1, with the files that the store already has, oldest first.

    They hold only under this `publisher` id, so nothing has to be saved, and a crash at any point
    leaves nothing to repair.
    """

    def __init__(self, store: Path) -> None:
        self.publisher = os.urandom(8).hex()
        self._store = store.absolute()
        self._entries = [_Entry(*pair) for pair in enumerate(self._stored_names(), start=1)]
        self.head = len(self._entries)
        self._latest = {entry.name: entry.sequence for entry in self._entries}
        self._recent: deque[bytes] = deque()
        self._recent_bytes = 0
        self._forgotten_through = 0
        self._compact_at = max(_COMPACT_FROM, 2 * self.head)

    def append(self, incident_id: str, body: bytes) -> None:
        self.head += 1
        entry = _Entry(self.head, f"{incident_id}.json")
        self._entries.append(entry)
        self._latest[entry.name] = entry.sequence
        self._recent.append(body)
        self._recent_bytes += len(body)
        while self._recent_bytes > MEMORY_BYTES and len(self._recent) > 1:
            self._recent_bytes -= len(self._recent.popleft())
        if len(self._entries) >= self._compact_at:
            self._compact()

    def read(self, after: int) -> tuple[Batch, list[bytes]]:
        start = bisect.bisect_right(self._entries, after, key=lambda entry: entry.sequence)
        bodies: dict[int, bytes] = {}
        through, size, gap = after, 0, after < self._forgotten_through
        for entry in self._entries[start : start + BATCH_ENTRIES]:
            through = entry.sequence
            if self._is_recent(entry):
                body: bytes | None = self._recent[entry.sequence - self.head - 1]
            elif self._is_latest(entry):
                body = read_stored(self._store / entry.name)
            else:
                continue
            if body is None or len(body) > MAX_INCIDENT_BYTES:
                gap = True
                continue
            bodies[entry.sequence] = body
            if (size := size + len(body)) >= BATCH_BYTES:
                break
        batch = Batch(
            publisher=self.publisher,
            after=after,
            through=through,
            head=self.head,
            sequences=tuple(bodies),
            gap=gap,
        )
        return batch, list(bodies.values())

    def _is_recent(self, entry: _Entry) -> bool:
        return entry.sequence > self.head - len(self._recent)

    def _is_latest(self, entry: _Entry) -> bool:
        return self._latest.get(entry.name) == entry.sequence

    def _compact(self) -> None:
        """Forget what has been rewritten or pruned, so that memory follows the store's size."""
        kept = []
        for entry in self._entries:
            if self._is_recent(entry):
                kept.append(entry)
            elif self._is_latest(entry):
                if os.path.lexists(self._store / entry.name):
                    kept.append(entry)
                else:
                    del self._latest[entry.name]
                    self._forgotten_through = max(self._forgotten_through, entry.sequence)
        self._entries = kept
        self._compact_at = max(_COMPACT_FROM, 2 * len(kept))

    def _stored_names(self) -> list[str]:
        found = []
        with contextlib.suppress(OSError), os.scandir(self._store) as files:
            for file in files:
                with contextlib.suppress(OSError):
                    if file.name.endswith(".json") and file.is_file(follow_symlinks=False):
                        found.append((file.stat().st_mtime_ns, file.name))
        return [name for _, name in sorted(found)]
