"""Records incidents on disk and on the bus, and tells people on standard error."""

import contextlib
import os
import queue
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from hangwatch.errors import HangwatchError
from hangwatch.incident import store
from hangwatch.incident.model import Incident
from hangwatch.settings import Settings
from hangwatch.text import printable

if TYPE_CHECKING:
    from hangwatch.bus.hub_link import HubLink
    from hangwatch.bus.publisher import Publisher

_FLUSH_SECONDS = 2.0


class Reporter:
    """Raises HangwatchError for a bad endpoint or key; after that, nothing raises."""

    def __init__(self, settings: Settings) -> None:
        self.folder = Path(settings.incident_dir).absolute()
        # A full pipe on standard error may be the very hang, so no caller waits for a write.
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write_lines, name="stderr", daemon=True)
        self._start_lock = threading.Lock()
        self._publisher: Publisher | None = None
        self.hub: HubLink | None = None
        keys = Path(settings.keys) if settings.keys else None
        if settings.publish:
            from hangwatch.bus import publisher

            self._publisher = publisher.Publisher(settings.publish, self.folder, keys)
        if settings.hub:
            from hangwatch.bus import hub_link

            try:
                self.hub = hub_link.HubLink(settings.hub, keys, self.folder, self.warn)
            except HangwatchError:
                if self._publisher:
                    self._publisher.close()
                raise

    def _write_lines(self) -> None:
        while (data := self._lines.get()) is not None:
            with contextlib.suppress(OSError):
                while data:
                    with contextlib.suppress(BlockingIOError):
                        data = data[os.write(2, data) :]

    def tell(self, text: str) -> None:
        self._lines.put(text.encode(errors="replace"))
        with self._start_lock:
            if self._writer.ident is None:
                self._writer.start()

    def warn(self, message: str) -> None:
        self.tell(f"hangwatch: warning: {printable(message)}\n")

    def save(self, incident: Incident) -> Path:
        return store.save(self.folder, incident)

    def record(self, incident: Incident) -> Path | None:
        """None if the file could not be written; the incident then goes to standard error."""
        path = None
        try:
            path = self.save(incident)
        except OSError as error:
            self.warn(f"cannot write the incident to {self.folder}: {error.strerror}; here it is")
            self.tell(store.encode(incident).decode().replace("##", "#\\u0023"))
        if self._publisher:
            self._publisher.publish(incident)
        if self.hub:
            self.hub.deliver(incident, is_stored=path is not None)
        return path

    def announce(self, incident: Incident, path: Path | None) -> None:
        from hangwatch.report.ci import announce

        self.tell(announce(incident, path, os.environ))

    def conclude(self, incident: Incident) -> None:
        from hangwatch.report.brief import render_outcome

        self.tell(render_outcome(incident))

    def close(self) -> None:
        if self.hub:
            self.hub.close()
        if self._publisher:
            self._publisher.close()
        self._lines.put(None)
        if self._writer.ident is not None:
            self._writer.join(_FLUSH_SECONDS)
