"""Durations as people type and read them."""

import math
import re

_UNIT_SECONDS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
_PARTS = "".join(rf"(?:(?P<{unit}>{_NUMBER})\s*{unit}\s*)?" for unit in _UNIT_SECONDS)
_DURATION = re.compile(rf"(?P<sign>[+-]?)(?:(?P<bare>{_NUMBER})|(?=[\d.]){_PARTS})", re.ASCII)


def parse_duration(value: object) -> float:
    """Seconds from `90`, `1.5`, `90s`, `5m`, `1h` or `2m10s`; ValueError for anything else."""
    match = _DURATION.fullmatch(str(value).strip().lower())
    if match is None or not math.isfinite(seconds := _seconds(match)):
        raise ValueError(f"{value!r} is not a duration; write 90, 1.5, 90s, 5m, 1h or 2m10s")
    if match["sign"] == "-" and seconds:
        raise ValueError(f"{value!r} is a negative duration")
    return seconds


def _seconds(match: re.Match[str]) -> float:
    parts = (float(match[unit] or 0) * seconds for unit, seconds in _UNIT_SECONDS.items())
    return float(match["bare"] or sum(parts))


def format_duration(seconds: float) -> str:
    """At most two units: `45s`, `2m`, `2m10s`, `1h5m`. `parse_duration` reads all of it."""
    if seconds < 1:
        # Anything smaller would be printed with an exponent.
        return f"{seconds:.2g}s" if seconds >= 1e-4 else "0s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes}m" if minutes else f"{hours}h"
    if minutes:
        return f"{minutes}m{rest}s" if rest else f"{minutes}m"
    return f"{rest}s"
