"""A group's stall in words."""

import os
from collections import defaultdict
from collections.abc import Iterable

from hangwatch.durations import format_duration
from hangwatch.incident.model import Culprit, Process
from hangwatch.report.facts import ending, name_ranks, some
from hangwatch.text import shorten
from hangwatch_agent.hub.blame import Blame, Seat
from hangwatch_agent.hub.members import Member

MAX_CLAUSES = 4
_HOSTS_NAMED = 3


def hosts(members: Iterable[Member]) -> str:
    return some((member.label for member in members), _HOSTS_NAMED)


def _who(seats: list[Seat]) -> str:
    return f"{name_ranks(seat.rank for seat in seats)} on {hosts(seat.member for seat in seats)}"


def _place(file: str, line: int | None) -> str:
    return f" at {os.path.basename(file)}:{line}"


def _waiting(blame: Blame, quiet: float) -> list[str]:
    alike = defaultdict(list)
    for seat in blame.seats.values():
        if seat.is_waiting and seat.state and seat.state.wait:
            call = seat.state.wait.what + (_place(*seat.state.site[0]) if seat.state.site else "")
            awaited = blame.awaited_by(seat.rank)
            alike[call, id(awaited) if awaited else None].append(seat)
    clauses = []
    for (call, _), seats in sorted(alike.items(), key=lambda item: -len(item[1]))[:MAX_CLAUSES]:
        awaited = blame.awaited_by(seats[0].rank)
        whom = awaited and ("the others" if seats[0].rank in awaited else name_ranks(awaited))
        verb = f"{'have' if len(seats) > 1 else 'has'} waited {format_duration(max(quiet, 1))}"
        clauses.append(f"{_who(seats)} {verb} in {call}" + (f" for {whom}" if whom else ""))
    return clauses


def _process(member: Member, pid: int | None) -> Process | None:
    sketches = member.evidence.sketches if member.evidence else ()
    return next((sketch.process for sketch in sketches if sketch.process.pid == pid), None)


def _state(process: Process | None, culprit: Culprit) -> str:
    """With `{is}` where the verb depends on the number of subjects."""
    where = _place(culprit.frame.file, culprit.frame.line) if culprit.frame else ""
    if process is None:
        return "{is} out of sight"
    if process.state == "exited":
        error = f": {shorten(process.last_error, 200)}" if process.last_error else ""
        return (ending(process) or "exited").replace("killed", "{was} killed") + error
    if process.state == "stopped":
        return f"{{is}} stopped by a signal{where}"
    wait = process.threads[0].wait if process.threads else None
    return f"{{is}} blocked in {wait}{where}" if wait else f"{{is}} running{where}"


def _agreed(text: str, count: int) -> str:
    is_, was = ("are", "were") if count > 1 else ("is", "was")
    return text.replace("{is}", is_).replace("{was}", was)


def _stuck(blame: Blame) -> list[str]:
    alike = defaultdict(list)
    for seat in blame.culprits:
        obstacle = seat.state.obstacle if seat.state else None
        for culprit in obstacle.culprits[:1] if obstacle else ():
            process = _process(seat.member, culprit.pid)
            state = _state(process, culprit)
            if culprit.pid != seat.pid:
                command = f" ({shorten(process.command, 40)})" if process else ""
                state = f"{{is}} waiting for pid {culprit.pid}{command}, which {_agreed(state, 1)}"
            alike[state].append(seat)
    shown = list(alike.items())[:MAX_CLAUSES]
    return [f"{_who(seats)} {_agreed(state, len(seats))}" for state, seats in shown]


def gaps(silent: list[Member], unread: list[Member], missing: list[int]) -> list[str]:
    """Why some ranks are not accounted for."""

    def with_ranks(members: list[Member]) -> str:
        return f"{hosts(members)} ({name_ranks(r for m in members for r in m.part.ranks)})"

    found = []
    if silent:
        found.append(f"{with_ranks(silent)} {'have' if len(silent) > 1 else 'has'} gone silent")
    if unread:
        found.append(f"no stacks have come from {with_ranks(unread)}")
    if missing:
        found.append(f"no node has reported {name_ranks(missing)}")
    return found


def clauses(blame: Blame, quiet: float) -> list[str]:
    return [
        *([blame.deadline.text] if blame.deadline else []),
        *_waiting(blame, quiet),
        *_stuck(blame),
        *gaps(blame.silent, blame.unread, blame.missing),
        *([shorten(blame.waits.finding, 1000)] if blame.waits and blame.waits.finding else []),
    ]
