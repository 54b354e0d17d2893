"""Deadlines that the job or its operator declared."""

from dataclasses import dataclass
from typing import Literal

from hangwatch.config.settings import Settings
from hangwatch.durations import format_duration
from hangwatch.judge.job.units import Unit
from hangwatch.judge.job.view import JobView, pytest_state
from hangwatch.judge.records import NEVER, ProcessHistory


@dataclass(frozen=True)
class Overdue:
    """A deadline that passed at `at`. One that is not `binding` is reported and never enforced."""

    cause: Literal["heartbeat-missed", "test-timeout"]
    process: ProcessHistory
    at: float
    text: str
    binding: bool = True


def _marker(unit: Unit, name: Literal["stall_timeout", "timeout"]) -> float | None:
    state = pytest_state(unit.roots[0]) if unit.kind == "test" else None
    value: float | None = getattr(state, name) if state else None
    return value


def stall_timeout(unit: Unit, settings: Settings) -> float:
    return _marker(unit, "stall_timeout") or settings.stall_timeout


def _timed_sections(unit: Unit) -> list[tuple[ProcessHistory, str, float, float]]:
    """Each open section that has a timeout: its process, name, timeout and end."""
    return [
        (process, section.name, section.timeout, process.sections[section.serial] + section.timeout)
        for process in unit.live
        for section in (process.sample.heartbeat.sections if process.sample.heartbeat else ())
        if section.timeout is not None and section.serial in process.sections
    ]


def may_be_quiet(unit: Unit) -> bool:
    """The whole unit may be, since the others are waiting for whoever is in the section."""
    return bool(_timed_sections(unit))


def _last_step(process: ProcessHistory) -> str:
    beat = process.sample.heartbeat
    step = f" after step {beat.beats}" if beat and beat.beats else ""
    return step + (f", in section {beat.sections[-1].name!r}" if beat and beat.sections else "")


def _missed_beat(
    view: JobView, unit: Unit, settings: Settings, excused_until: float
) -> Overdue | None:
    limit = settings.heartbeat_timeout or stall_timeout(unit, settings)
    missed = []
    for process in unit.live:
        # A beat binds a process only for the test that made it, and while it has a task.
        is_pytest = process.pid in view.pytest_roles
        is_bound = process.beat_at > NEVER and not view.is_idle(process)
        is_bound &= not (is_pytest and process.beat_at < process.test_since)
        if is_bound and (at := max(process.beat_at, excused_until) + limit) <= view.now:
            silence = format_duration(view.now - process.beat_at)
            text = f"has not beaten for {silence}{_last_step(process)}"
            binding = settings.heartbeat_timeout is not None
            missed.append(Overdue("heartbeat-missed", process, at, text, binding))
    return min(missed, key=lambda overdue: overdue.at, default=None)


def overdue(
    view: JobView, unit: Unit, settings: Settings, *, held_until: float, quiet_until: float
) -> Overdue | None:
    """Time up to `held_until` was spent in a debugger, and up to `quiet_until` in a section."""
    for process, name, timeout, end in _timed_sections(unit):
        if (at := max(end, held_until + timeout)) <= view.now:
            step = process.sample.heartbeat.beats if process.sample.heartbeat else 0
            after = f", after step {step}" if step else ""
            text = (
                f"has been in section {name!r} for more than its {format_duration(timeout)}{after}"
            )
            return Overdue("heartbeat-missed", process, at, text)
    if unit.kind == "test" and (limit := _marker(unit, "timeout") or settings.test_timeout):
        runner = unit.roots[0]
        process = view.test_process(runner)
        started = runner.test_since if runner.test else process.first_seen
        if (at := max(started, held_until) + limit) <= view.now:
            text = f"has run past its deadline of {format_duration(limit)}"
            return Overdue("test-timeout", process, at, text)
    return _missed_beat(view, unit, settings, max(held_until, quiet_until))
