"""The agent's configuration: the common settings, its own, its scope and its rules."""

import difflib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from hangwatch import settings
from hangwatch.durations import parse_duration
from hangwatch.errors import HangwatchError
from hangwatch.node.model import Resident
from hangwatch.node.options import given_options, parse_option
from hangwatch.node.scope import (
    SCOPE_OPTIONS,
    SELECTOR_FIELDS,
    Selector,
    is_ours_to_watch,
    scope_from,
)
from hangwatch.settings import OPTIONS, Option, Settings

DEFAULT_FILE = Path("/etc/hangwatch/agent.toml")
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", re.ASCII)
_switch, _text = OPTIONS["ledger"].parse, OPTIONS["incident_dir"].parse


def _count(value: object) -> int:
    if not re.fullmatch(r"\d{1,9}", str(value).strip(), re.ASCII):
        raise ValueError(f"{value!r} is not a whole number")
    return int(str(value))


def _size(value: object) -> int:
    match = _SIZE.fullmatch(str(value).strip().lower()[:30])
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if not size:
        raise ValueError(f"{value!r} is not a size; write 500M or 2G")
    return size


def _retention(value: object) -> float:
    if not (seconds := parse_duration(value)):
        raise ValueError("must be longer than 0")
    return seconds


def _address(value: object) -> object:
    return OPTIONS["publish"].parse(str(value) if type(value) is int else value)


AGENT_OPTIONS = {
    "dry_run": Option(_switch, "", "Decide and record as usual, and send no signal."),
    "on_leftover": Option(
        OPTIONS["on_orphan"].parse, "report|kill", "A dead job's other processes [report]."
    ),
    "max_kills_per_minute": Option(_count, "COUNT", "The fuse, counted in processes [256]."),
    **SCOPE_OPTIONS,
    "retention": Option(_retention, "DURATION", "How long incidents are kept [30d]."),
    "max_store_size": Option(_size, "SIZE", "How much of them is kept [512M]."),
    "metrics": Option(_address, "[HOST:]PORT", "Serve Prometheus metrics [off]."),
    "state_dir": Option(_text, "DIR", "Where the agent remembers jobs [/var/lib/hangwatch]."),
    "runtime_dir": Option(_text, "DIR", "Where its sockets are [/run/hangwatch]."),
}
_JOB_SETTINGS = (
    "stall_timeout", "heartbeat_timeout", "test_timeout", "on_stall", "on_orphan", "orphan_grace",
    "kill_grace", "keep",
)  # fmt: skip
_RULE_OPTIONS = {
    **{name: Option(parse, "", "") for name, parse in SELECTOR_FIELDS.items()},
    **{name: OPTIONS[name] for name in _JOB_SETTINGS},
    **{name: AGENT_OPTIONS[name] for name in ("dry_run", "on_leftover")},
    "watch": Option(_switch, "", ""),
}
# These name sockets and folders that are open while the agent runs.
NEED_RESTART = ("incident_dir", "publish", "hub", "keys", "metrics", "state_dir", "runtime_dir")


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """What applies to one job."""

    settings: Settings = Settings()
    watch: bool = True
    dry_run: bool = False
    on_leftover: Literal["report", "kill"] = "report"

    def with_values(self, values: Mapping[str, object]) -> "Policy":
        common = {name: value for name, value in values.items() if name in OPTIONS}
        if isinstance(added := common.get("keep"), tuple):
            common["keep"] = (*self.settings.keep, *added)
        return msgspec.structs.replace(
            self,
            settings=msgspec.structs.replace(self.settings, **common),
            **{name: values[name] for name in self.__struct_fields__ if name in values},
        )


class Rule(NamedTuple):
    selector: Selector
    values: dict[str, object]


class Config(msgspec.Struct, frozen=True, kw_only=True):
    """`given` holds every value that was set, by name."""

    given: dict[str, object]
    policy: Policy
    scope: Selector
    rules: tuple[Rule, ...] = ()
    max_kills_per_minute: int = 256
    retention: float = 30 * 86400.0
    max_store_size: int = 512 << 20
    metrics: str | None = None
    state_dir: str | None = None
    runtime_dir: str | None = None

    def in_scope(self, process: Resident) -> bool:
        return is_ours_to_watch(process) and self.scope.matches(process)

    def policy_for(self, process: Resident) -> Policy:
        """Every rule that matches applies, in order. None can undo a dry run."""
        policy = self.policy
        for rule in self.rules:
            if rule.selector.matches(process):
                policy = policy.with_values(rule.values)
        return policy.with_values({"dry_run": True}) if self.policy.dry_run else policy


def _unknown(key: str, known: Collection[str], origin: str) -> HangwatchError:
    similar = difflib.get_close_matches(key.replace("-", "_"), known, n=1)
    hint = f"; did you mean {similar[0].replace('_', '-')}?" if similar else ""
    return HangwatchError(f"{origin}: unknown key {key!r}{hint}")


def _parse_table(
    table: Mapping[str, object], options: Mapping[str, Option], origin: str
) -> dict[str, object]:
    values: dict[str, object] = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) not in options:
            raise _unknown(key, options, origin)
        if name in values:
            raise HangwatchError(f"{origin}: {key!r} is set twice")
        values[name] = parse_option(options[name], value, f"{origin}: {key}")
    return values


def _parse_rule(table: object, origin: str) -> Rule:
    if not isinstance(table, dict):
        raise HangwatchError(f"{origin}: each rule is a table; write [[rule]] above it")
    values = _parse_table(table, _RULE_OPTIONS, origin)
    if not (chosen := {name: values.pop(name) for name in SELECTOR_FIELDS if name in values}):
        raise HangwatchError(f"{origin}: say what it is for, with user, command, cgroup or dir")
    return Rule(msgspec.structs.replace(Selector(), **chosen), values)


def _read_file(path: Path) -> tuple[dict[str, object], tuple[Rule, ...]]:
    table = settings.read_toml(path)
    tools = table.get("tool")
    if len(table) == 1 and isinstance(tools, dict) and isinstance(tools.get("hangwatch"), dict):
        table = tools["hangwatch"]
    rules = table.pop("rule", [])
    return _parse_table(table, OPTIONS | AGENT_OPTIONS, str(path)), tuple(
        _parse_rule(rule, f"{path}: rule {number}")
        for number, rule in enumerate(rules if isinstance(rules, list) else [None], start=1)
    )


def load_config(file: str | None, flags: Mapping[str, object]) -> Config:
    """Flags beat variables, which beat the file."""
    file = file or os.environ.get("HANGWATCH_CONFIG")
    path = Path(file) if file else DEFAULT_FILE if os.path.exists(DEFAULT_FILE) else None
    values, rules = _read_file(path) if path else ({}, ())
    values |= settings.from_variables(os.environ)
    values |= settings.from_flags({name: flags.get(name) for name in OPTIONS})
    values |= given_options(AGENT_OPTIONS, flags, os.environ)
    policy = Policy().with_values(values)
    config = Config(given=values, policy=policy, scope=scope_from(values), rules=rules)
    own = {name: values[name] for name in Config.__struct_fields__ if name in values}
    return msgspec.structs.replace(config, **own)
