"""A choice of processes by user, cgroup, working directory or command line."""

import os
import pwd
import re
from collections.abc import Callable
from typing import Annotated

import msgspec

from hangwatch.config.options import Nested, Option, Usage
from hangwatch.config.values import ValueType, parse_folder
from hangwatch.patterns import BAD_PATTERN


def _list_of(parse: Callable[[str], object], metavar: str) -> ValueType:
    def parse_all(value: object) -> tuple[object, ...]:
        values = value if isinstance(value, list | tuple) else [value]
        # An empty scope would be no limit at all.
        if not values or not all(type(v) in (str, int) and str(v).strip() for v in values):
            raise ValueError(f"expected text or a list of it, not {value!r}")
        return tuple(parse(str(v)) for v in values)

    return ValueType(parse_all, metavar, lambda _: "", is_repeatable=True)


def _uid(name: str) -> int:
    try:
        return int(name) if name.isdecimal() else pwd.getpwnam(name).pw_uid
    except KeyError:
        raise ValueError(f"there is no user {name!r}") from None


def _cgroup(pattern: str) -> str:
    if not pattern.startswith(("/", "*")):
        raise ValueError(f"{pattern!r} must start with / or *, as in /system.slice/runner*")
    return pattern


def _expression(pattern: str) -> str:
    try:
        return re.compile(pattern).pattern
    except BAD_PATTERN as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None


def _folder(text: str) -> str:
    return os.path.realpath(parse_folder(text))


class Selector(msgspec.Struct, frozen=True, kw_only=True):
    """A process must match one value of each field that has any. Sent on the control socket."""

    user: Annotated[tuple[int, ...], Option(_list_of(_uid, "USER"), "Only this user's jobs.")] = ()
    cgroup: Annotated[
        tuple[str, ...], Option(_list_of(_cgroup, "GLOB"), "Only jobs in or below this cgroup.")
    ] = ()
    dir: Annotated[
        tuple[str, ...],
        Option(_list_of(_folder, "DIR"), "Only jobs that run in or below this folder."),
    ] = ()
    command: Annotated[
        tuple[str, ...], Option(_list_of(_expression, "PATTERN"), usage=Usage.ONLY_IN_RULES)
    ] = ()


# As a field, it gives --scope-user, --scope-cgroup and --scope-dir.
Scope = Annotated[Selector, Nested("scope_")]
