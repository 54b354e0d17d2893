"""Chooses the watcher for a job."""

from hangwatch.config.settings import Settings
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.origin import Origin
from hangwatch.watch.reporter import Reporter
from hangwatch.watch.watcher import Watcher


def open_watcher(
    lineage: Lineage, origin: Origin, settings: Settings, reporter: Reporter, ledger: str | None
) -> Watcher:
    if reporter.hub:
        from hangwatch.watch.fleet_watcher import FleetWatcher

        return FleetWatcher(lineage, origin, settings, reporter, ledger, reporter.hub)
    return Watcher(lineage, origin, settings, reporter, ledger)
