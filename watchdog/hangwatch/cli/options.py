"""Flags for the settings that commands share."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import click

from hangwatch.incident import store
from hangwatch.settings import OPTIONS, Settings, flag_name
from hangwatch.watch.reporter import Reporter

Callback = TypeVar("Callback", bound=Callable[..., object])


def setting_flags(*names: str) -> Callable[[Callback], Callback]:
    """Add a flag for each named setting, or for all. The values are for `load_settings`."""

    def decorate(callback: Callback) -> Callback:
        for name in reversed(names or tuple(OPTIONS)):
            option = OPTIONS[name]
            callback = click.option(
                flag_name(name), metavar=option.metavar, help=option.help, multiple=name == "keep"
            )(callback)
        return callback

    return decorate


@contextlib.contextmanager
def start_reporting(settings: Settings) -> Iterator[tuple[Reporter, str | None]]:
    """The reporter, and the path of this run's test ledger."""
    store.check_writable(Path(settings.incident_dir))
    with contextlib.closing(Reporter(settings)) as reporter:
        ledger = reporter.folder / f"ledger-{store.new_identity()[0]}.jsonl"
        yield reporter, str(ledger) if settings.ledger else None
