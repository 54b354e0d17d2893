"""`hangwatch triage`."""

import contextlib
import sys

import click

from hangwatch.cli.main import OWN_FAILURE
from hangwatch.errors import HangwatchError
from hangwatch.report.progress import reading_progress
from hangwatch.report.safety import inert
from hangwatch.report.triage import render_triage, render_triage_json
from hangwatch.triage.analysis import Analysis


@click.command("triage")
@click.argument("logs", nargs=-1, metavar="LOG...")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--all", "everything", is_flag=True, help="List every finding and test.")
def command(logs: tuple[str, ...], as_json: bool, everything: bool) -> int:
    """Say from a finished job's log what stuck or failed first.

    A LOG is a file, compressed or not, or - for standard input.
    """
    if not logs and sys.stdin.isatty():
        raise HangwatchError("name a log, or pipe one in")
    analysis = Analysis()
    names = logs or ("-",)
    failures = [failure for name in names if (failure := _read(analysis, name))]
    for message in failures + analysis.notes:
        click.echo(inert(f"hangwatch: {message}"), err=True)
    if len(failures) < len(names):
        findings, unfinished = analysis.findings.ranked(), analysis.unfinished()
        if as_json:
            click.echo(render_triage_json(findings, unfinished))
        else:
            render_triage(findings, unfinished, everything=everything, stream=sys.stdout)
    return OWN_FAILURE if failures else 0


def _read(analysis: Analysis, path: str) -> str | None:
    """Why the log could not be read, if so."""
    name = "standard input" if path == "-" else path
    try:
        with (
            contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream,
            reading_progress(name, stream) as advance,
        ):
            analysis.read(name, stream, advance)
    except OSError as error:
        return f"{name}: {error.strerror}"
    except HangwatchError as error:
        return f"{name}: {error}"
    return None
