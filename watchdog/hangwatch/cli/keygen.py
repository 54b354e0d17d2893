"""`hangwatch keygen`."""

from pathlib import Path

import click

from hangwatch.bus.keys import CLIENTS, generate_keys
from hangwatch.text import printable


@click.command("keygen")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("clients", metavar="[CLIENT]...", nargs=-1)
def command(folder: Path, clients: tuple[str, ...]) -> int:
    """Make CURVE keys for TCP endpoints.

    DIR gets a server's keys, and each CLIENT a folder to move to its machine. Run it again to
    add clients: keys that are in use are never replaced.
    """
    added = generate_keys(folder, clients)
    click.echo(printable(f"On this machine, use --keys {folder}"))
    for name in dict.fromkeys(clients):
        if name in added:
            home = folder / CLIENTS / name
            click.echo(printable(f"Move {home} to {name}, and give it as --keys there"))
        else:
            click.echo(f"{name} is already allowed")
    return 0
