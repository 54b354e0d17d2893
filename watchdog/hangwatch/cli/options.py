"""Flags for the settings that commands share."""

import contextlib
from collections.abc import Callable, Iterator

from hangwatch.cli.folder import NOWHERE, usable_folder
from hangwatch.config.flags import Callback, option_flags
from hangwatch.config.settings import OPTIONS, Settings
from hangwatch.incident import store
from hangwatch.watch.reporter import Reporter


def setting_flags(*names: str) -> Callable[[Callback], Callback]:
    """Add a flag for each named setting, or for all. The values are for `load_settings`."""
    return option_flags({name: OPTIONS[name] for name in names or OPTIONS})


@contextlib.contextmanager
def start_reporting(settings: Settings) -> Iterator[tuple[Reporter, str | None]]:
    """The reporter, and the path of this run's test ledger."""
    with (
        usable_folder(settings) as (usable, warning),
        contextlib.closing(Reporter(usable)) as reporter,
    ):
        if warning:
            reporter.warn(warning)
        ledger = reporter.folder / f"ledger-{store.new_identity()[0]}.jsonl"
        yield reporter, str(ledger) if usable.ledger and usable.incident_dir != NOWHERE else None
