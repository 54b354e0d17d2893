"""`hangwatch tail`."""

import json
import time
from pathlib import Path

import click
import msgspec

from hangwatch.bus.endpoints import AGENT_ENDPOINT
from hangwatch.bus.subscriber import Delivery, Subscriber
from hangwatch.cli.options import setting_flags
from hangwatch.config.settings import Settings, load_settings
from hangwatch.durations import parse_duration
from hangwatch.errors import HangwatchError
from hangwatch.incident.model import Incident
from hangwatch.report.brief import render_brief, render_outcome
from hangwatch.report.safety import inert
from hangwatch.text import printable


def _oldest_wanted(since: str | None) -> str:
    """A time in the form of `created_at`, which sorts as text."""
    if since is None:
        return ""
    try:
        start = max(time.time() - parse_duration(since), 0)
    except ValueError as error:
        raise HangwatchError(f"--since: {error}") from None
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(start))


def _as_json(delivery: Delivery) -> str:
    """From the file's bytes where they are sound, to keep the fields of a newer publisher."""
    try:
        return json.dumps(json.loads(delivery.data))
    except ValueError:
        return json.dumps(msgspec.to_builtins(delivery.incident))


def _as_text(incident: Incident) -> str:
    heading = f"{incident.created_at} {incident.host} {incident.id} revision {incident.revision}"
    has_outcome = incident.kind == "stall" and (incident.actions or incident.status == "recovered")
    outcome = render_outcome(incident) if has_outcome else ""
    return f"{inert(heading)}\n{render_brief(incident, None)}{outcome}"


def _notify(notice: str) -> None:
    click.echo(f"hangwatch: {printable(notice)}", err=True)


@click.command("tail")
@click.argument("endpoint", default=AGENT_ENDPOINT)
@click.option("--json", "as_json", is_flag=True, help="Print each incident as one line of JSON.")
@click.option("--since", metavar="DURATION", help="Leave out incidents that are older than this.")
@setting_flags("keys")
def command(endpoint: str, as_json: bool, since: str | None, keys: str | None) -> int:
    """Print incidents as they are published.

    Those that the publisher has stored come first. ENDPOINT is this node's agent unless given.
    """
    oldest = _oldest_wanted(since)
    folder = load_settings({"keys": keys}, Settings()).keys
    with Subscriber(endpoint, Path(folder) if folder else None, on_notice=_notify) as subscriber:
        for delivery in subscriber:
            if delivery.incident.created_at >= oldest:
                click.echo(_as_json(delivery) if as_json else _as_text(delivery.incident))
    return 0
