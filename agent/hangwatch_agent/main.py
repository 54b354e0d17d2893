"""`hangwatch-agent`."""

import functools
from typing import NoReturn

import click

from hangwatch.cli.main import execute
from hangwatch.config.agent_file import DEFAULT_FILE
from hangwatch.config.flags import option_flags
from hangwatch_agent.config import AGENT_OPTIONS, load_config
from hangwatch_agent.install import install


@click.group(
    commands=[install],
    invoke_without_command=True,
    subcommand_metavar="[install]",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="hangwatch", prog_name="hangwatch-agent")
@click.option("--config", metavar="FILE", help=f"A TOML file [{DEFAULT_FILE}, if it exists].")
@click.option("--check", is_flag=True, help="Only check the configuration.")
@option_flags(AGENT_OPTIONS)
def _agent(config: str | None, check: bool, **flags: object) -> int:
    """Watch every pytest and torch job on this machine, and end the workers that outlive theirs.

    Stalls are only reported unless --on-stall says otherwise. SIGHUP reloads the configuration.
    """
    load = functools.partial(load_config, config, flags)
    if check:
        load()
        click.echo("the configuration is valid")
    elif click.get_current_context().invoked_subcommand is None:
        from hangwatch_agent.daemon import serve

        serve(load)
    return 0


def main() -> NoReturn:
    execute(_agent, "hangwatch-agent")
