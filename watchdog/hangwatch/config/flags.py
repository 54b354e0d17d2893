"""Click flags for options. Their values arrive unparsed, for `from_invocation`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from hangwatch.config.options import Option, Options, flag_name

Callback = TypeVar("Callback", bound=Callable[..., object])

runtime_dir_flag = click.option(
    "--runtime-dir", metavar="DIR", help="The agent's runtime directory, if it was given one."
)


def _help(option: Option) -> str:
    text = option.help
    if option.shown_default:
        text = f"{text.removesuffix('.')} [{option.shown_default}]."
    return f"{text} Repeatable." if option.type.is_repeatable else text


def option_flags(options: Options, **click_arguments: Any) -> Callable[[Callback], Callback]:
    def decorate(callback: Callback) -> Callback:
        for name, option in reversed(list(options.items())):
            callback = click.option(
                flag_name(name),
                metavar=option.type.metavar or None,
                help=_help(option),
                multiple=option.type.is_repeatable,
                required=option.is_required,
                # To click, False would make the value optional.
                is_flag=None if option.type.metavar else True,
                **click_arguments,
            )(callback)
        return callback

    return decorate
