"""`hangwatch collect`."""

import os
import re
from pathlib import Path

import click
import msgspec

from hangwatch import trust
from hangwatch.bus import control
from hangwatch.config.flags import runtime_dir_flag
from hangwatch.errors import HangwatchError
from hangwatch.incident import store
from hangwatch.incident.audience import file_mode
from hangwatch.incident.reading import decode_incident
from hangwatch.observe.origin import ci_job
from hangwatch.report.safety import inert


@click.command("collect")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--all", "everything", is_flag=True, help="Those of your other jobs too.")
@runtime_dir_flag
def command(folder: Path, everything: bool, runtime_dir: str | None) -> int:
    """Copy the calling CI job's incidents from the agent into DIR.

    Outside a CI job, that is all of your incidents; for root, everybody's.
    """
    store.check_writable(folder)
    ci = None if everything else ci_job(os.environ)
    count = 0
    for line in control.ask(control.Question(ask="incidents", ci=ci), runtime_dir):
        incident = decode_incident(line)
        if not re.fullmatch(r"\w[\w.-]*", incident.id):
            raise HangwatchError(f"the agent sent an incident with the id {incident.id!r}")
        data = msgspec.json.format(line, indent=1) + b"\n"
        store.write_atomically(folder / f"{incident.id}.json", data, file_mode(incident))
        count += 1
    with trust.reached(folder, create=True):
        pass
    whose = f" of {ci.system} job {ci.id}" if ci else ""
    click.echo(inert(f"collected {count} incident{'s' * (count != 1)}{whose} into {folder}"))
    return 0
