"""Choosing processes by user, cgroup, working directory or command line."""

import fnmatch
import os
import pwd
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

import msgspec

from hangwatch.config.settings import Option, parse_folder
from hangwatch.orphans.model import Resident
from hangwatch.patterns import BAD_PATTERN, is_found

Value = TypeVar("Value")


def _is_within(path: str, pattern: str) -> bool:
    pattern = pattern.rstrip("/")
    is_literal = path == pattern or path.startswith(f"{pattern}/")
    return is_literal or any(fnmatch.fnmatchcase(path, p) for p in (pattern, f"{pattern}/*"))


class Selector(msgspec.Struct, frozen=True, kw_only=True):
    """A process must match one value of each field that has any."""

    user: tuple[int, ...] = ()
    cgroup: tuple[str, ...] = ()
    dir: tuple[str, ...] = ()
    command: tuple[str, ...] = ()

    def matches(self, process: Resident) -> bool:
        cwd = (process.cwd or "").removesuffix(" (deleted)")
        return (
            (not self.user or process.uid in self.user)
            and (not self.dir or any(_is_within(cwd, folder) for folder in self.dir if cwd))
            and (
                not self.cgroup
                or any(_is_within(path, p) for path in process.cgroups for p in self.cgroup)
            )
            and (not self.command or any(is_found(p, process.command) for p in self.command))
        )


def is_ours_to_watch(process: Resident) -> bool:
    return os.geteuid() in (0, process.uid)


def _each(parse: Callable[[str], Value]) -> Callable[[object], tuple[Value, ...]]:
    def parse_all(value: object) -> tuple[Value, ...]:
        values = value if isinstance(value, list | tuple) else [value]
        # An empty scope would be no limit at all.
        if not values or not all(type(v) in (str, int) and str(v).strip() for v in values):
            raise ValueError(f"expected text or a list of it, not {value!r}")
        return tuple(parse(str(v)) for v in values)

    return parse_all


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


SCOPE_OPTIONS = {
    f"scope_{name}": Option(_each(parse), metavar, f"Only {jobs}. Repeatable.", is_repeatable=True)
    for name, parse, metavar, jobs in (
        ("user", _uid, "USER", "this user's jobs"),
        ("cgroup", _cgroup, "GLOB", "jobs in or below this cgroup"),
        ("dir", _folder, "DIR", "jobs that run in or below this folder"),
    )
}
SELECTOR_OPTIONS = {
    **{name.removeprefix("scope_"): option for name, option in SCOPE_OPTIONS.items()},
    "command": Option(_each(_expression)),
}


def scope_from(values: Mapping[str, object]) -> Selector:
    given = {name.removeprefix("scope_"): values[name] for name in SCOPE_OPTIONS if name in values}
    return msgspec.structs.replace(Selector(), **given)
