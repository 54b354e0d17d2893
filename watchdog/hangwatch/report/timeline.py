"""When each process last made progress, on an axis that ends at the incident."""

from dataclasses import dataclass

from hangwatch.durations import format_duration
from hangwatch.report.facts import Facts, name_all, rank_of

_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
_ROOMY_ROWS = 16


@dataclass(frozen=True)
class Bar:
    """`share` is the part of the axis, in percent, for which the process has been quiet."""

    label: str
    quiet: str
    share: float
    is_culprit: bool
    is_labelled: bool


@dataclass(frozen=True)
class Timeline:
    bars: list[Bar]
    ticks: list[tuple[float, str]]
    is_dense: bool


def timeline(facts: Facts) -> Timeline | None:
    timed = [(p, p.quiet_seconds) for p in facts.incident.processes if p.quiet_seconds is not None]
    if not timed:
        return None
    timed.sort(key=lambda row: (rank_of(row[0]) is not None, rank_of(row[0]) or 0))
    span = max(1.0, *(quiet for _, quiet in timed)) * 1.12
    step = next((step for step in _TICK_SECONDS if span / step <= 6), span / 6)
    is_dense = len(timed) > _ROOMY_ROWS
    bars = [
        Bar(
            name_all([process]),
            format_duration(max(quiet, 0)),
            round(100 * max(quiet, 0) / span, 2),
            facts.is_culprit(process),
            not is_dense or facts.is_culprit(process) or (rank_of(process) or 0) % 8 == 0,
        )
        for process, quiet in timed
    ]
    ticks = [
        (round(100 * n * step / span, 2), f"{format_duration(n * step)} before" if n else "seen")
        for n in range(int(0.95 * span / step) + 1)
    ]
    return Timeline(bars, ticks, is_dense)
