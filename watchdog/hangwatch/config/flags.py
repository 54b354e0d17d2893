"""Flags for the options of the agent and of the commands that talk to it."""

from collections.abc import Callable
from typing import TypeVar

import click

from hangwatch.config.settings import Option, Options, flag_name, parse_switch

Callback = TypeVar("Callback", bound=Callable[..., object])

DRY_RUN = Option(parse_switch, help="Decide and record as usual, and send no signal.")

runtime_dir_flag = click.option(
    "--runtime-dir", metavar="DIR", help="The agent's runtime directory, if it was given one."
)


def option_flags(options: Options) -> Callable[[Callback], Callback]:
    def decorate(callback: Callback) -> Callback:
        for name, option in reversed(list(options.items())):
            callback = click.option(
                flag_name(name),
                metavar=option.metavar or None,
                help=option.help,
                multiple=option.is_repeatable,
                # To click, False would make the value optional.
                is_flag=None if option.metavar else True,
            )(callback)
        return callback

    return decorate
