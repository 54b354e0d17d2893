"""`hangwatch-agent install`: the units and the sample configuration, put where systemd looks."""

import os
import re
import stat
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from hangwatch.config.agent_file import DEFAULT_FILE
from hangwatch.errors import HangwatchError
from hangwatch.incident.store import write_atomically

AGENT_UNIT = "hangwatch-agent.service"
UNIT_DIR = Path("/etc/systemd/system")
_SHIPPED_PROGRAM = re.compile(r"^(Exec\w+=)\S*?(hangwatch(?:-agent|-hub)?)(?= |$)", re.MULTILINE)
_UNIT_SUFFIXES = (".service", ".socket", ".timer")


def _shipped_files() -> Path:
    """In the wheel, or else in the checkout that we run from."""
    package = Path(__file__).resolve().parent
    return package / "systemd" if (package / "systemd").is_dir() else package.parents[1] / "systemd"


def _quoted(path: Path) -> str:
    if not re.fullmatch(r"[^\"'\\$\x00-\x1f]+", text := str(path).replace("%", "%%")):
        raise HangwatchError(f"systemd cannot start a program from {path}; install elsewhere")
    return f'"{text}"' if " " in text else text


def _open_to_others(paths: list[Path]) -> Iterator[Path]:
    for path in dict.fromkeys(above for each in paths for above in (each, *each.parents)):
        status = path.stat()
        writers = stat.S_IWOTH | (stat.S_IWGRP if status.st_gid else 0)
        if status.st_uid or (status.st_mode & writers and not status.st_mode & stat.S_ISVTX):
            yield path


def _check_machine(programs: Path) -> None:
    if os.geteuid():
        raise HangwatchError("only root can install the service; try sudo")
    code = [programs.resolve(), Path(sys.executable).resolve(), Path(__file__).resolve()]
    if loose := next(_open_to_others(code), None):
        raise HangwatchError(
            f"the service would run as root what another user can change, in {loose}; "
            "install hangwatch in an environment of root's own, such as /opt/hangwatch"
        )


def _systemctl(*arguments: str) -> None:
    if subprocess.run(["systemctl", *arguments], check=False).returncode:
        raise HangwatchError(
            f"`systemctl {' '.join(arguments)}` failed; see `journalctl -u {AGENT_UNIT}`"
        )


@click.command("install")
@click.option("--root", metavar="DIR", help="Only write the files, below this folder.")
def install(root: str | None) -> int:
    """Install the systemd units and a sample configuration, and start the agent."""
    programs, shipped = Path(sys.argv[0]).absolute().parent, _shipped_files()
    if root is None:
        _check_machine(programs)
    base = Path(root or "/")
    os.umask(0o022)
    for unit in sorted(path for path in shipped.iterdir() if path.suffix in _UNIT_SUFFIXES):
        text = _SHIPPED_PROGRAM.sub(lambda m: m[1] + _quoted(programs / m[2]), unit.read_text())
        write_atomically(target := base / UNIT_DIR.relative_to("/") / unit.name, text.encode())
        click.echo(f"wrote {target}")
    if os.path.lexists(target := base / DEFAULT_FILE.relative_to("/")):
        click.echo(f"kept {target}")
    else:
        write_atomically(target, (shipped / DEFAULT_FILE.name).read_bytes())
        click.echo(f"wrote {target}")
    if root is None and Path("/run/systemd/system").is_dir():
        _systemctl("daemon-reload")
        _systemctl("enable", AGENT_UNIT)
        _systemctl("restart", AGENT_UNIT)
        click.echo(f"{AGENT_UNIT} is running")
    else:
        click.echo(f"to start it under systemd: systemctl enable --now {AGENT_UNIT}")
    return 0
