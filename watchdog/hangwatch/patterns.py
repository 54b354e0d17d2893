"""The operator's regular expressions, applied to command lines that a job chooses."""

import functools
import re

BAD_PATTERN = (re.error, OverflowError, RecursionError, ValueError)
# A search tries every starting point, so a leading `.*` only makes it quadratic.
_NEEDLESS_START = re.compile(r"\A\.\*\??(?![*+?{])")


@functools.lru_cache(maxsize=256)
def _compiled(pattern: str) -> re.Pattern[str] | None:
    try:
        return re.compile(_NEEDLESS_START.sub("", pattern))
    except BAD_PATTERN:
        return None


@functools.lru_cache(maxsize=1024)
def is_found(pattern: str, command: str) -> bool:
    """False for what is no regular expression. The agent asks the same again at every turn."""
    expression = _compiled(pattern)
    return expression is not None and expression.search(command) is not None
