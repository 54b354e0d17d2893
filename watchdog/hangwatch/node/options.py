"""Options beyond the common ones, read from flags, variables and tables by the same rules."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import click

from hangwatch.errors import HangwatchError
from hangwatch.settings import Option, flag_name

Callback = TypeVar("Callback", bound=Callable[..., object])
Options = Mapping[str, Option]

runtime_dir_flag = click.option(
    "--runtime-dir", metavar="DIR", help="The agent's runtime directory, if it was given one."
)


def option_flags(options: Options) -> Callable[[Callback], Callback]:
    """An option without a metavar is a switch."""

    def decorate(callback: Callback) -> Callback:
        for name, option in reversed(list(options.items())):
            callback = click.option(
                flag_name(name),
                metavar=option.metavar or None,
                help=option.help,
                multiple=name.startswith("scope_"),
                is_flag=not option.metavar,
            )(callback)
        return callback

    return decorate


def parse_option(option: Option, value: object, origin: str) -> object:
    try:
        return option.parse(value)
    except ValueError as error:
        raise HangwatchError(f"{origin}: {error}") from None


def given_options(
    options: Options, flags: Mapping[str, object], environ: Mapping[str, str]
) -> dict[str, object]:
    values = {}
    for name, option in options.items():
        if flags.get(name) not in (None, (), False):
            values[name] = parse_option(option, flags[name], flag_name(name))
        elif text := environ.get(variable := f"HANGWATCH_{name.upper()}"):
            values[name] = parse_option(option, text, variable)
    return values
