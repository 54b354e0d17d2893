"""Flags for the settings that commands share."""

from collections.abc import Callable
from typing import TypeVar

import click

from hangwatch.settings import OPTIONS, flag_name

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
