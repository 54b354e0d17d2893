"""The agent's configuration: the common settings, its own, its scope and its rules."""

import re
from collections.abc import Callable, Mapping
from typing import Literal

import msgspec

from hangwatch.bus.endpoints import parse_endpoint
from hangwatch.config.flags import DRY_RUN
from hangwatch.config.settings import (
    OPTIONS,
    Option,
    Settings,
    from_invocation,
    from_table,
    parse_folder,
    parse_period,
)
from hangwatch.orphans.model import Resident
from hangwatch.orphans.rules import (
    SPARING_OPTIONS,
    Exemption,
    Rule,
    agent_file,
    exemptions_of,
    parse_rule,
    read_tables,
)
from hangwatch.orphans.scope import SCOPE_OPTIONS, Selector, is_ours_to_watch, scope_from
from hangwatch_agent.metrics import parse_address

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", re.ASCII)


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


def _address(check: Callable[[str], object]) -> Callable[[object], object]:
    """Checked when it is read, since `--check` and a reload open no socket."""

    def parse(value: object) -> object:
        text = OPTIONS["publish"].parse(str(value) if type(value) is int else value)
        if isinstance(text, str):
            check(text)
        return text

    return parse


AGENT_OPTIONS = {
    **{name: OPTIONS[name]._replace(parse=_address(parse_endpoint)) for name in ("publish", "hub")},
    "dry_run": DRY_RUN,
    "on_leftover": Option(
        OPTIONS["on_orphan"].parse, "report|kill", "A dead job's other processes [report]."
    ),
    "max_kills_per_minute": Option(_count, "COUNT", "The fuse, counted in processes [256]."),
    **SCOPE_OPTIONS,
    "retention": Option(parse_period, "DURATION", "How long incidents are kept [30d]."),
    "max_store_size": Option(_size, "SIZE", "How much of them is kept [512M]."),
    "metrics": Option(_address(parse_address), "[HOST:]PORT", "Serve Prometheus metrics [off]."),
    "state_dir": Option(
        parse_folder, "DIR", "Where the agent remembers jobs [/var/lib/hangwatch]."
    ),
    "runtime_dir": Option(parse_folder, "DIR", "Where its sockets are [/run/hangwatch]."),
}
_JOB_SETTINGS = (
    "stall_timeout", "heartbeat_timeout", "test_timeout", "on_stall", "on_orphan", "orphan_grace",
    "kill_grace",
)  # fmt: skip
_RULE_OPTIONS = {
    **{name: OPTIONS[name] for name in _JOB_SETTINGS},
    **{name: AGENT_OPTIONS[name] for name in ("dry_run", "on_leftover")},
    **SPARING_OPTIONS,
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


class Config(msgspec.Struct, frozen=True, kw_only=True):
    """`given` holds every value that was set, by name."""

    given: dict[str, object]
    policy: Policy
    scope: Selector
    rules: tuple[Rule, ...] = ()
    exemptions: tuple[Exemption, ...] = ()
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


def load_config(file: str | None, flags: Mapping[str, object]) -> Config:
    """Flags beat variables, which beat the file."""
    options, path = OPTIONS | AGENT_OPTIONS, agent_file(file)
    table, rule_tables = read_tables(path) if path else ({}, {})
    values = from_table(table, str(path), options) | from_invocation(flags, options)
    rules = tuple(parse_rule(rule, origin, _RULE_OPTIONS) for origin, rule in rule_tables.items())
    config = Config(
        given=values,
        policy=Policy().with_values(values),
        scope=scope_from(values),
        rules=rules,
        exemptions=exemptions_of(values, rules),
    )
    own = {name: values[name] for name in Config.__struct_fields__ if name in values}
    return msgspec.structs.replace(config, **own)
