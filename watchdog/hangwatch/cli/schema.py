"""`hangwatch schema`."""

import json

import click
import msgspec

from hangwatch.incident.model import Incident


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of an incident file."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    click.echo(json.dumps(schema | msgspec.json.schema(Incident), indent=2))
