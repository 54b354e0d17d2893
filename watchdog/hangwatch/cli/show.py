"""`hangwatch show`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from hangwatch.cli.main import OWN_FAILURE
from hangwatch.errors import HangwatchError
from hangwatch.incident.model import Incident
from hangwatch.incident.reading import MAX_BYTES, decode_incident, read_incident
from hangwatch.report.markdown import render_markdown
from hangwatch.report.recurring import (
    Entry,
    Hang,
    by_cost,
    render_list_markdown,
    render_list_text,
)
from hangwatch.report.safety import inert
from hangwatch.report.text import render_text

_HANGS_IN_FULL = 20


class _Reader:
    """Names each file that cannot be read, and goes on."""

    def __init__(self) -> None:
        self.has_failed = False

    def file(self, path: Path) -> Incident | None:
        try:
            if str(path) == "-":
                return decode_incident(sys.stdin.buffer.read(MAX_BYTES + 1))
            return read_incident(path)
        except HangwatchError as error:
            self._complain(str(error))
            return None

    def folder(self, folder: Path) -> Iterator[Entry]:
        """Also its subfolders, as a download of several jobs' artifacts has them."""
        for path in sorted(folder.rglob("*.json")):
            if path.is_dir() or path.name.startswith("."):
                continue
            if not path.is_file():
                self._complain(f"{path}: not a regular file")
            elif incident := self.file(path):
                yield Entry.of(incident, path)

    def _complain(self, message: str) -> None:
        click.echo(inert(f"hangwatch: {message}"), err=True)
        self.has_failed = True


@click.command("show")
@click.argument("paths", nargs=-1, required=True, type=Path, metavar="PATH...")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "markdown", "html"]),
    default="text",
    show_default=True,
    help="html is one self-contained page.",
)
@click.option("--all", "everything", is_flag=True, help="Every frame, thread and incident.")
def command(paths: tuple[Path, ...], form: str, everything: bool) -> int:
    """Render incident files or folders to standard output.

    A folder's incidents are grouped by signature, costliest first. In Markdown and HTML, the
    latest of each group follows in full.
    """
    reader = _Reader()
    folders = [path for path in paths if path.is_dir()]
    hangs = by_cost(entry for folder in folders for entry in reader.folder(folder))
    if sum(len(hang.entries) for hang in hangs) == 1:
        in_full = [hangs.pop().newest.path]
    elif everything:
        in_full = [entry.path for hang in hangs for entry in hang.entries]
    else:
        # On a terminal, more would push the list off the screen.
        in_full = [hang.newest.path for hang in hangs[: 0 if form == "text" else _HANGS_IN_FULL]]
    files = [path for path in paths if path not in folders] + in_full
    incidents = [incident for path in files if (incident := reader.file(path))]
    if form == "html" and (incidents or not reader.has_failed):
        from hangwatch.report.html import render_html

        sys.stdout.write(render_html(incidents, hangs, everything=everything))
    elif not (incidents or hangs or reader.has_failed):
        click.echo(inert(f"No incidents in {', '.join(map(str, folders))}."))
    elif form == "markdown":
        parts = [render_list_markdown(hangs)] if hangs else []
        parts += [render_markdown(incident, everything=everything) for incident in incidents]
        sys.stdout.buffer.write("\n".join(parts).encode())
    else:
        _write_text(incidents, hangs, everything)
    sys.stdout.flush()
    return OWN_FAILURE if reader.has_failed else 0


def _write_text(incidents: list[Incident], hangs: list[Hang], everything: bool) -> None:
    if hangs:
        render_list_text(hangs, everything=everything, stream=sys.stdout)
    for number, incident in enumerate(incidents):
        if number or hangs:
            sys.stdout.write(f"\n{'=' * 20}\n\n")
        render_text(incident, everything=everything, stream=sys.stdout)
