"""The agent's file and its rules. `reap` reads it too, to learn what must be spared."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from hangwatch.config.file import read_config
from hangwatch.config.options import Option, Options, Usage, all_options, from_table
from hangwatch.config.selector import Selector
from hangwatch.config.settings import OPTIONS
from hangwatch.config.values import SWITCH
from hangwatch.errors import HangwatchError

DEFAULT_FILE = Path("/etc/hangwatch/agent.toml")
DRY_RUN = Option(SWITCH, "Decide and record as usual, and send no signal.", Usage.IN_RULES)
WATCH = Option(SWITCH, usage=Usage.IN_RULES | Usage.ONLY_IN_RULES)
_SPARING_OPTIONS = {"keep": OPTIONS["keep"], "watch": WATCH}
_SELECTOR_OPTIONS = all_options(Selector)


class Rule(NamedTuple):
    selector: Selector
    values: dict[str, object]


class Exemption(msgspec.Struct, frozen=True, kw_only=True):
    """What a rule says about sparing. `watch` is None where it leaves that as it is."""

    selector: Selector = Selector()
    keep: tuple[str, ...] = ()
    watch: bool | None = None


def agent_file(given: str | None) -> Path | None:
    if file := given or os.environ.get("HANGWATCH_CONFIG"):
        return Path(file)
    return DEFAULT_FILE if os.path.exists(DEFAULT_FILE) else None


def read_tables(path: Path) -> tuple[dict[str, object], dict[str, dict[str, object]]]:
    """The top-level keys, and each rule under its name for error messages.

    The keys may also be in `[tool.hangwatch]`, as in a pyproject.toml.
    """
    if (file := read_config(path)).distrust:
        raise HangwatchError(
            f"{path} says what may be killed, and {file.distrust}; "
            f"put it where only root can change it, such as {DEFAULT_FILE}"
        )
    table = file.parse()
    own = tools.get("hangwatch") if isinstance(tools := table.get("tool"), dict) else None
    if isinstance(own, dict) and (len(table) == 1 or path.name == "pyproject.toml"):
        table = own
    listed, rules = table.pop("rule", []), {}
    for number, rule in enumerate(listed if isinstance(listed, list) else [None], start=1):
        origin = f"{path}: rule {number}"
        if not isinstance(rule, dict):
            raise HangwatchError(f"{origin}: each rule is a table; write [[rule]] above it")
        rules[origin] = rule
    return table, rules


def parse_rule(table: Mapping[str, object], origin: str, options: Options) -> Rule:
    values = from_table(table, origin, {**_SELECTOR_OPTIONS, **options})
    if not (chosen := {name: values.pop(name) for name in _SELECTOR_OPTIONS if name in values}):
        raise HangwatchError(f"{origin}: say what it is for, with user, command, cgroup or dir")
    return Rule(msgspec.structs.replace(Selector(), **chosen), values)


def exemptions_of(values: Mapping[str, object], rules: Sequence[Rule]) -> tuple[Exemption, ...]:
    return tuple(
        msgspec.structs.replace(Exemption(selector=selector), **said)
        for selector, given in (Rule(Selector(), dict(values)), *rules)
        if (said := {name: given[name] for name in _SPARING_OPTIONS if name in given})
    )


def read_exemptions(path: Path) -> tuple[Exemption, ...]:
    def known(table: Mapping[str, object]) -> dict[str, object]:
        return {key: table[key] for key in (*_SELECTOR_OPTIONS, *_SPARING_OPTIONS) if key in table}

    table, rules = read_tables(path)
    return exemptions_of(
        from_table(known(table), str(path), OPTIONS),
        [parse_rule(known(rule), origin, _SPARING_OPTIONS) for origin, rule in rules.items()],
    )
