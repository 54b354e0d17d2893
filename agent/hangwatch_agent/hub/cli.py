"""`hangwatch-hub`."""

import contextlib
import resource
import signal
import threading
from pathlib import Path
from typing import NoReturn

import click
from msgspec.structs import replace

from hangwatch.cli.main import execute
from hangwatch.incident import store
from hangwatch.settings import Settings, from_flags
from hangwatch.text import printable
from hangwatch.watch.reporter import Reporter
from hangwatch_agent.hub.server import Hub
from hangwatch_agent.metrics import Metrics

_MAX_DESCRIPTORS = 1 << 16


def _allow_many_connections() -> None:
    """Each node takes a descriptor, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_DESCRIPTORS)), hard))


@click.command(
    context_settings={"help_option_names": ["-h", "--help"], "auto_envvar_prefix": "HANGWATCH"}
)
@click.version_option(package_name="hangwatch", prog_name="hangwatch-hub")
@click.option(
    "--bind", required=True, metavar="ENDPOINT", help="Where nodes report, as their --hub."
)
@click.option("--publish", metavar="ENDPOINT", help="Republish the fleet's incidents here [off].")
@click.option(
    "--incident-dir",
    metavar="DIR",
    help="Where the fleet's incidents are kept [hangwatch-incidents].",
)
@click.option("--keys", metavar="DIR", help="CURVE keys, for TCP endpoints beyond loopback.")
@click.option(
    "--metrics",
    metavar="[HOST:]PORT",
    help="Serve Prometheus metrics, by default on loopback [off].",
)
def command(bind: str, metrics: str | None, **flags: object) -> int:
    """Join the nodes of multi-node jobs, and give a fleet one incident stream."""
    settings = replace(Settings(), **from_flags(flags))
    folder = Path(settings.incident_dir).absolute()
    store.check_writable(folder)
    _allow_many_connections()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with contextlib.ExitStack() as stack:
        # Only for its standard error, which never makes the hub wait.
        console = stack.enter_context(contextlib.closing(Reporter(Settings())))
        exporter = stack.enter_context(contextlib.closing(Metrics(metrics)))

        def log(message: str) -> None:
            console.tell(f"hangwatch-hub: {printable(message)}\n")

        keys = Path(settings.keys) if settings.keys else None
        hub = Hub(bind, folder, publish=settings.publish, keys=keys, metrics=exporter, log=log)
        stack.callback(hub.close)
        if hub.publisher:
            log(f"publishing on {hub.publisher.endpoint}")
        log(f"listening on {hub.listener.endpoint}")
        while not stop.is_set():
            hub.turn()
    return 0


def main() -> NoReturn:
    execute(command, "hangwatch-hub")
