"""The agent's file and its rules, as far as `reap` must obey them too."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from hangwatch.act.keep import is_kept
from hangwatch.config.file import read_config
from hangwatch.config.settings import OPTIONS, Option, Options, from_table, parse_switch
from hangwatch.errors import HangwatchError
from hangwatch.orphans.model import Identity, Node, Resident
from hangwatch.orphans.scope import SELECTOR_OPTIONS, Selector

DEFAULT_FILE = Path("/etc/hangwatch/agent.toml")
SPARING_OPTIONS = {"keep": OPTIONS["keep"], "watch": Option(parse_switch)}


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
    """The file's own keys, and each rule's by where it is. It may have pyproject.toml's form."""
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
    values = from_table(table, origin, {**SELECTOR_OPTIONS, **options})
    if not (chosen := {name: values.pop(name) for name in SELECTOR_OPTIONS if name in values}):
        raise HangwatchError(f"{origin}: say what it is for, with user, command, cgroup or dir")
    return Rule(msgspec.structs.replace(Selector(), **chosen), values)


def exemptions_of(values: Mapping[str, object], rules: Sequence[Rule]) -> tuple[Exemption, ...]:
    return tuple(
        msgspec.structs.replace(Exemption(selector=selector), **said)
        for selector, given in (Rule(Selector(), dict(values)), *rules)
        if (said := {name: given[name] for name in SPARING_OPTIONS if name in given})
    )


def read_exemptions(path: Path) -> tuple[Exemption, ...]:
    def known(table: Mapping[str, object]) -> dict[str, object]:
        return {key: table[key] for key in (*SELECTOR_OPTIONS, *SPARING_OPTIONS) if key in table}

    table, rules = read_tables(path)
    return exemptions_of(
        from_table(known(table), str(path)),
        [parse_rule(known(rule), origin, SPARING_OPTIONS) for origin, rule in rules.items()],
    )


def is_spared(node: Node, exemptions: Sequence[Exemption], process: Resident) -> bool:
    """Rules match a job's first process, and the process itself where no job is known."""
    subject = job.root if (job := node.job(process)) else process
    keep, watch = list[str](), True
    for exemption in exemptions:
        if exemption.selector.matches(subject):
            keep += exemption.keep
            watch = watch if exemption.watch is None else exemption.watch
    return not watch or is_kept(process.command, process.variables, keep)


def spared_since(node: Node, exemptions: Sequence[Exemption], start: int) -> set[Identity]:
    """Those young enough to descend from a process that began at `start`."""
    younger = (process for process in node.residents.values() if process.start >= start)
    return {process.identity for process in younger if is_spared(node, exemptions, process)}
