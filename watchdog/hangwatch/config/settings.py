"""The options, and how flags, variables and the TOML file combine into them."""

import contextlib
import difflib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from hangwatch import trust
from hangwatch.config.file import read_config
from hangwatch.durations import parse_duration
from hangwatch.errors import HangwatchError
from hangwatch.text import printable

OnStall = Literal["report", "auto", "kill"]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    stall_timeout: float = 120.0
    heartbeat_timeout: float | None = None
    test_timeout: float | None = None
    on_stall: OnStall = "report"
    on_orphan: Literal["report", "kill"] = "kill"
    incident_dir: str = "hangwatch-incidents"
    publish: str | None = None
    hub: str | None = None
    keys: str | None = None
    orphan_grace: float = 30.0
    kill_grace: float = 3.0
    ledger: bool = True
    keep: tuple[str, ...] = ()


class Option(NamedTuple):
    """One without a metavar is a switch."""

    parse: Callable[[object], object]
    metavar: str = ""
    help: str = ""
    is_repeatable: bool = False


Options = Mapping[str, Option]


def _is_off(value: object) -> bool:
    return value is False or str(value).strip().lower() in ("off", "none")


def parse_period(value: object) -> float:
    if (seconds := parse_duration(value)) == 0:
        raise ValueError("must be longer than 0")
    return seconds


def _optional_timeout(value: object) -> float | None:
    return None if _is_off(value) else parse_duration(value) or None


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError(f"expected text, not {value!r}")
    return value


def parse_folder(value: object) -> str:
    return os.path.expanduser(_text(value))


def _optional_folder(value: object) -> str | None:
    return None if _is_off(value) else parse_folder(value).strip()


def _optional_text(value: object) -> str | None:
    return None if _is_off(value) else _text(value).strip()


def _one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if (word := str(value).strip().lower()) not in choices:
            raise ValueError(f"{value!r} is not one of {', '.join(choices)}")
        return word

    return parse


def parse_switch(value: object) -> bool:
    word = _one_of("on", "off", "true", "false", "yes", "no", "1", "0")(value)
    return word in ("on", "true", "yes", "1")


def _patterns(value: object) -> tuple[str, ...]:
    return tuple(map(_text, value if isinstance(value, list | tuple) else [value]))


OPTIONS = {
    "stall_timeout": Option(
        parse_period, "DURATION", "How long a unit may make no progress [120s]."
    ),
    "heartbeat_timeout": Option(
        _optional_timeout, "DURATION", "How long a process that beats may go without [off]."
    ),
    "test_timeout": Option(_optional_timeout, "DURATION", "How long one test may run [off]."),
    "on_stall": Option(
        _one_of("report", "auto", "kill"),
        "report|auto|kill",
        "Whether to end a stuck unit; auto spares what may clear by itself [run: auto].",
    ),
    "on_orphan": Option(
        _one_of("report", "kill"), "report|kill", "What happens to orphaned workers [kill]."
    ),
    "incident_dir": Option(
        parse_folder, "DIR", "Where incidents are written [hangwatch-incidents]."
    ),
    "publish": Option(_optional_text, "ENDPOINT", "Bind a ZeroMQ publisher."),
    "hub": Option(_optional_text, "ENDPOINT", "Report to a hub."),
    "keys": Option(_optional_folder, "DIR", "CURVE keys, for TCP endpoints beyond loopback."),
    "orphan_grace": Option(parse_duration, "DURATION", "Agent: how long an orphan may live [30s]."),
    "kill_grace": Option(parse_duration, "DURATION", "Time between SIGTERM and SIGKILL [3s]."),
    "ledger": Option(
        parse_switch, "on|off", "Have pytest write a test ledger beside incidents [on]."
    ),
    "keep": Option(
        _patterns,
        "PATTERN",
        "Never end a command line that matches. Repeatable.",
        is_repeatable=True,
    ),
}


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parse(option: Option, value: object, origin: str) -> object:
    try:
        return option.parse(value)
    except (ValueError, HangwatchError) as error:
        raise HangwatchError(f"{origin}: {error}") from None


def from_flags(flags: Mapping[str, object], options: Options = OPTIONS) -> dict[str, object]:
    return {
        name: _parse(options[name], value, flag_name(name))
        for name, value in flags.items()
        if name in options and value not in (None, ()) and value is not False
    }


def from_invocation(flags: Mapping[str, object], options: Options = OPTIONS) -> dict[str, object]:
    """Options from variables, and from the flags that beat them."""
    values = from_flags(flags, options)
    for name in [name for name in options if name not in values]:
        value = os.environ.get(variable := f"HANGWATCH_{name.upper()}", "")
        # HANGWATCH_KEEP=1 marks a process as kept; it is not the pattern "1".
        if value and not (name == "keep" and value in ("0", "1")):
            values[name] = _parse(options[name], value, variable)
    return values


def from_table(
    table: Mapping[str, object], origin: str, options: Options = OPTIONS
) -> dict[str, object]:
    """Options from a TOML table, whose keys may use hyphens or underscores."""
    values: dict[str, object] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in options:
            similar = difflib.get_close_matches(name.lower(), options, n=1)
            hint = f"; did you mean {similar[0].replace('_', '-')}?" if similar else ""
            raise HangwatchError(f"{origin}: unknown key {key!r}{hint}")
        if name in values:
            raise HangwatchError(f"{origin}: {key!r} is set twice")
        values[name] = _parse(options[name], value, f"{origin}: {key}")
    return values


def _for_own_job(values: dict[str, object]) -> dict[str, object]:
    """The options that reach nothing but the job and its folder."""
    folder = Path(str(values.get("incident_dir", "")))
    is_inside = not folder.is_absolute() and ".." not in folder.parts
    outward = {"publish", "hub", "keys", *([] if is_inside else ["incident_dir"])}
    return {name: value for name, value in values.items() if name not in outward}


def _warn_of_distrust(path: Path, what: str, reason: str) -> None:
    warning = f"ignoring {what} in {path}: {reason}, and hangwatch is privileged; pass flags"
    with contextlib.suppress(OSError):
        os.write(2, f"hangwatch: warning: {printable(warning)}\n".encode())


def from_pyproject(start: Path, *, runs_the_checkout: bool = False) -> dict[str, object]:
    """Options from the nearest pyproject.toml at or above `start` that has our table.

    With `runs_the_checkout`, the owner of `start` already decides what the job does, as in a
    container whose root works in the host's checkout. Their file may then say how it is watched.
    """
    for folder in (start, *start.parents):
        path = folder / "pyproject.toml"
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            continue
        try:
            file = read_config(path)
        except HangwatchError as error:
            if not (reason := trust.distrust(path.lstat()) or trust.distrust(folder.stat())):
                raise
            _warn_of_distrust(path, "what is", f"{reason} ({error})")
            continue
        # A broken file that never mentions us is the job's own business.
        if "hangwatch" not in file.text:
            continue
        if file.distrust and not (runs_the_checkout and file.owner == start.stat().st_uid):
            _warn_of_distrust(path, "what is", file.distrust)
            continue
        tools = file.parse().get("tool")
        table = tools.get("hangwatch") if isinstance(tools, dict) else None
        if table is None:
            continue
        if not isinstance(table, dict):
            raise HangwatchError(f"{path}: tool.hangwatch must be a table")
        values = from_table(table, f"{path} [tool.hangwatch]")
        obeyed = _for_own_job(values) if file.distrust else values
        if file.distrust and (ignored := sorted(values.keys() - obeyed.keys())):
            _warn_of_distrust(path, ", ".join(ignored).replace("_", "-"), file.distrust)
        return obeyed
    return {}


def load_settings(
    flags: Mapping[str, object], defaults: Settings, *, runs_the_checkout: bool = False
) -> Settings:
    """Flags beat variables, which beat pyproject.toml, which beats `defaults`."""
    values: dict[str, object] = {}
    with contextlib.suppress(FileNotFoundError):  # The working folder may have been deleted.
        values = from_pyproject(Path.cwd(), runs_the_checkout=runs_the_checkout)
    return msgspec.structs.replace(defaults, **values | from_invocation(flags))
