"""Chooses the watcher for a job."""

from hangwatch.observe.lineage import Lineage
from hangwatch.observe.origin import Origin
from hangwatch.settings import Settings
from hangwatch.watch.reporter import Reporter
from hangwatch.watch.watcher import Watcher


def open_watcher(
    lineage: Lineage, origin: Origin, settings: Settings, reporter: Reporter, ledger: str | None
) -> Watcher:
    return Watcher(lineage, origin, settings, reporter, ledger)
