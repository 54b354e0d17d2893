"""Prints the commands, flags and arguments of the program whose entry point is named."""

import json
import sys
from importlib.metadata import entry_points

import click


def describe(command, name):
    options = [each for each in command.params if isinstance(each, click.Option)]
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    found = {
        name: {
            "flags": {
                flag: {
                    "takes_value": not option.is_flag,
                    "repeats": option.multiple,
                    "required": option.required,
                }
                for option in options
                for flag in (*option.opts, *option.secondary_opts)
            },
            "arguments": [{"count": each.nargs, "required": each.required} for each in arguments],
            "help": command.context_settings.get("help_option_names", []),
        }
    }
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            found |= describe(command.get_command(context, word), f"{name} {word}")
    return found


def print_instead_of_running(command, *_, **__):
    print(json.dumps(describe(command, program)))
    sys.exit(0)


program = sys.argv[0] = sys.argv.pop()
click.Command.main = print_instead_of_running
(entry_point,) = entry_points(group="console_scripts", name=program)
entry_point.load()()
