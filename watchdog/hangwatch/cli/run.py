"""`hangwatch run`."""

import errno
import os

import click

from hangwatch.cli.folder import UNNAMED
from hangwatch.cli.options import setting_flags, start_reporting
from hangwatch.config.settings import Settings, load_settings
from hangwatch.errors import HangwatchError
from hangwatch.text import printable
from hangwatch.watch.run import caller
from hangwatch.watch.run.child import block_signals
from hangwatch.watch.run.inheritance import Inheritance
from hangwatch.watch.run.supervisor import Supervisor

CANNOT_EXECUTE, NOT_FOUND = 126, 127


@click.command("run", context_settings={"allow_interspersed_args": False})
@setting_flags()
@click.argument("job", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(job: tuple[str, ...], **flags: object) -> int:
    """Run a command and watch it."""
    if not job:
        raise HangwatchError("no command was given; write: hangwatch run [OPTIONS] -- COMMAND...")
    defaults = Settings(on_stall="auto", incident_dir=UNNAMED)
    settings = load_settings(flags, defaults, runs_the_checkout=True)
    inheritance = Inheritance()
    block_signals()
    with start_reporting(settings) as (reporter, ledger):
        try:
            supervisor = Supervisor(job, settings, reporter, ledger, inheritance)
        except OSError as error:
            is_missing = error.errno == errno.ENOENT or not job[0]
            reason = "command not found" if is_missing else error.strerror
            reporter.tell(f"hangwatch: cannot run {printable(job[0])}: {reason}\n")
            return NOT_FOUND if is_missing else CANNOT_EXECUTE
        code = supervisor.run()
    if supervisor.must_die_of_interrupt(code):
        caller.pass_on_interrupt()
    # Everything is written and closed. Python's own shutdown would only delay the caller, and
    # under the job's PYTHONINSPECT it would lose the code.
    os._exit(code)
