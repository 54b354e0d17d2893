"""Durations as people type and read them."""

import math
import re

_UNIT_SECONDS = {"": 1.0, "ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_DURATION = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))\s*(ms|s|m|h|d|)", re.ASCII)


def parse_duration(value: object) -> float:
    """Seconds from `90`, `1.5`, `90s`, `5m` or `1h`; ValueError for anything else."""
    match = _DURATION.fullmatch(str(value).strip().lower())
    if match is None or not math.isfinite(seconds := float(match[1]) * _UNIT_SECONDS[match[2]]):
        raise ValueError(f"{value!r} is not a duration; write 90, 1.5, 90s, 5m or 1h")
    if seconds < 0:
        raise ValueError(f"{value!r} is a negative duration")
    return seconds


def format_duration(seconds: float) -> str:
    """At most two units: `45s`, `2m`, `2m10s`, `1h5m`."""
    if seconds < 1:
        return f"{seconds:.2g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes}m" if minutes else f"{hours}h"
    if minutes:
        return f"{minutes}m{rest}s" if rest else f"{minutes}m"
    return f"{rest}s"
