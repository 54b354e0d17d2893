"""The command group. A subcommand's module is imported only when it runs."""

import contextlib
import importlib
import os
import sys
from typing import NoReturn

import click

from hangwatch.errors import HangwatchError
from hangwatch.report.safety import inert

OWN_FAILURE = 125
COMMANDS = (
    "run",
    "attach",
    "reap",
    "status",
    "collect",
    "tail",
    "keygen",
    "show",
    "triage",
    "doctor",
    "schema",
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"hangwatch.cli.{cmd_name}").command
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hangwatch", prog_name="hangwatch")
def _hangwatch() -> None:
    """Find the stuck test in a job, name the culprit and end only that test."""


def _occupy_closed_streams() -> None:
    """Or a file of ours would become one. These close on exec, so a job finds them closed."""
    with contextlib.suppress(OSError):
        while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(fd)


def execute(command: click.Command, program: str) -> NoReturn:
    """Run a command whose callback returns its exit code. Every failure is one line."""
    try:
        _occupy_closed_streams()
        sys.exit(command.main(prog_name=program, standalone_mode=False))
    except click.ClickException as error:
        message = error.format_message()
        if message.startswith("Usage:"):
            click.echo(message, err=True)
            sys.exit(OWN_FAILURE)
    except HangwatchError as error:
        message = str(error)
    except (click.Abort, KeyboardInterrupt):
        from hangwatch.watch.run import caller

        if caller.is_shell():
            caller.pass_on_interrupt()
        sys.exit(130)
    except BrokenPipeError:
        # Otherwise the interpreter complains once more when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(141)
    except OSError as error:
        message = str(error)
    click.echo(f"{program}: {inert(message)}", err=True)
    sys.exit(OWN_FAILURE)


def main() -> NoReturn:
    execute(_hangwatch, "hangwatch")
