"""`hangwatch-hub`."""

import contextlib
import gc
import resource
import signal
import time
from pathlib import Path
from typing import NoReturn

import click
from msgspec.structs import replace

from hangwatch.cli.main import execute
from hangwatch.config.settings import Settings, from_flags
from hangwatch.incident import store
from hangwatch.text import printable
from hangwatch.watch.reporter import Reporter
from hangwatch_agent.config import AGENT_OPTIONS
from hangwatch_agent.hub.server import Hub
from hangwatch_agent.metrics import Metrics
from hangwatch_agent.notify import Notifier

PRUNE_SECONDS = 60.0
_MAX_DESCRIPTORS = 1 << 16


def _allow_many_connections() -> None:
    """Each node takes a descriptor, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_DESCRIPTORS)), hard))


def _as_the_agent_does(_: click.Context, option: click.Parameter, value: str) -> object:
    try:
        return AGENT_OPTIONS[option.name or ""].parse(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _serve(hub: Hub, retention: float, max_store_size: int) -> None:
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    hub.announce()
    notifier, prune_at = Notifier(), 0.0
    notifier.send("READY=1")
    while not signals:
        if time.monotonic() >= prune_at:
            prune_at = time.monotonic() + PRUNE_SECONDS
            hub.prune(retention, max_store_size)
        hub.turn()
        notifier.feed_watchdog()


@click.command(
    context_settings={"help_option_names": ["-h", "--help"], "auto_envvar_prefix": "HANGWATCH"}
)
@click.version_option(package_name="hangwatch", prog_name="hangwatch-hub")
@click.option("--bind", required=True, metavar="ENDPOINT", help="Where nodes report: their --hub.")
@click.option("--publish", metavar="ENDPOINT", help="Republish the fleet's incidents here [off].")
@click.option("--keys", metavar="DIR", help="CURVE keys, for TCP endpoints beyond loopback.")
@click.option(
    "--incident-dir", metavar="DIR", help="Where incidents are kept [hangwatch-incidents]."
)
@click.option(
    "--retention",
    default="30d",
    callback=_as_the_agent_does,
    metavar="DURATION",
    help="How long incidents are kept [30d].",
)
@click.option(
    "--max-store-size",
    default="4G",
    callback=_as_the_agent_does,
    metavar="SIZE",
    help="How much of them is kept [4G].",
)
@click.option(
    "--metrics",
    default="off",
    callback=_as_the_agent_does,
    metavar="[HOST:]PORT",
    help="Serve Prometheus metrics [off].",
)
def command(
    bind: str, retention: float, max_store_size: int, metrics: str | None, **flags: object
) -> int:
    """Join the nodes of multi-node jobs, and give a fleet one incident stream."""
    settings = replace(Settings(), **from_flags(flags))
    folder, keys = (
        Path(settings.incident_dir).absolute(),
        Path(settings.keys) if settings.keys else None,
    )
    store.check_writable(folder)
    _allow_many_connections()
    # A large stall brings hundreds of thousands of frames, and no garbage among them.
    gc.set_threshold(100_000)
    with contextlib.ExitStack() as stack:
        # Only for its standard error, which never makes the hub wait.
        console = stack.enter_context(contextlib.closing(Reporter(Settings())))
        exporter = stack.enter_context(contextlib.closing(Metrics(metrics)))

        def log(message: str) -> None:
            console.tell(f"hangwatch-hub: {printable(message)}\n")

        hub = Hub(bind, folder, publish=settings.publish, keys=keys, metrics=exporter, log=log)
        stack.callback(hub.close)
        _serve(hub, retention, max_store_size)
    return 0


def main() -> NoReturn:
    execute(command, "hangwatch-hub")
