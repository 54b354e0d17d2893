"""Whether a process is among those that a selector chooses."""

import fnmatch
import os

from hangwatch.config.selector import Selector
from hangwatch.orphans.model import Resident
from hangwatch.patterns import is_found


def _is_within(path: str, pattern: str) -> bool:
    pattern = pattern.rstrip("/")
    is_literal = path == pattern or path.startswith(f"{pattern}/")
    return is_literal or any(fnmatch.fnmatchcase(path, p) for p in (pattern, f"{pattern}/*"))


def matches(selector: Selector, process: Resident) -> bool:
    cwd = (process.cwd or "").removesuffix(" (deleted)")
    return (
        (not selector.user or process.uid in selector.user)
        and (not selector.dir or any(_is_within(cwd, folder) for folder in selector.dir if cwd))
        and (
            not selector.cgroup
            or any(_is_within(path, p) for path in process.cgroups for p in selector.cgroup)
        )
        and (not selector.command or any(is_found(p, process.command) for p in selector.command))
    )


def is_ours_to_watch(process: Resident) -> bool:
    return os.geteuid() in (0, process.uid)
