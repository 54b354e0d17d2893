"""Keeping a job's text from acting as a command in a CI log."""

import re

from hangwatch.text import printable

# GitHub, Azure and TeamCity obey these anywhere in a line.
_ANYWHERE = re.compile(r"(##\w{0,12})\[")
# GitHub obeys `::` after any indentation, and Buildkite the others.
_AT_START = re.compile(r"^( *)(?=::|---|\+\+\+|~~~|\^\^\^)")
_GITLAB_SECTION = re.compile(r"(section_(?:start|end)):(?=\d)")


def inert(line: str) -> str:
    """One whole line that neither a terminal nor a CI system obeys. Backslashes break commands."""
    line = _ANYWHERE.sub(r"\1\\[", printable(line))
    return _AT_START.sub(r"\1\\", _GITLAB_SECTION.sub(r"\1\\:", line))
