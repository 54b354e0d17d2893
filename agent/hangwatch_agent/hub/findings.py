"""A group's stall as one incident, whose size does not grow with the group."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from hangwatch.cluster.wire import Evidence, Finding, FleetIncident, Opened, Sketch
from hangwatch.durations import format_duration
from hangwatch.explain.advice import ADVICE
from hangwatch.explain.describe import MAX_EDGES, MAX_FRAMES, MAX_PROCESSES
from hangwatch.incident.model import Confidence, Culprit, Process, Span, StackGroup, WaitEdge
from hangwatch.report.facts import name_ranks
from hangwatch.text import number_ranges, shorten
from hangwatch_agent.hub import wording
from hangwatch_agent.hub.blame import Blame, Seat

MAX_CULPRITS = 256
# Of a group too large to list whole: every node stores the incident, so it has to stay small.
MAX_CULPRITS_LISTED = 16
MAX_STACKS_LISTED = 48
MAX_FRAMES_FOR_ALL_NODES = 1_000_000
_MAX_AWAITED = 32
_MAX_NOTES = 64
_MAX_LABEL = 2000
_FEW_FRAMES = 12

Key = tuple[str, int | None]


@dataclass(frozen=True)
class _Sighted:
    sketch: Sketch
    evidence: Evidence
    host: str

    def process(self, frame_limit: int | None) -> Process:
        threads = tuple(
            replace(thread, frames=self.evidence.stacks[position][:frame_limit])
            for thread, position in zip(
                self.sketch.process.threads, self.sketch.stacks, strict=True
            )
        )
        return replace(self.sketch.process, threads=threads, host=self.host)


def _key(seat: Seat) -> Key:
    return seat.member.label, seat.pid


def _culprits(blame: Blame) -> Iterator[Culprit]:
    for seat in blame.culprits:
        host = seat.member.label
        if seat.state and seat.state.obstacle:
            yield from (replace(culprit, host=host) for culprit in seat.state.obstacle.culprits)
        else:
            yield Culprit(pid=seat.pid, rank=seat.rank, host=host)


class _Roll:
    """Every process that the nodes have described, and the ranks by their Python stacks."""

    def __init__(self, blame: Blame) -> None:
        self.sighted: dict[Key, _Sighted] = {}
        self.notes: list[str] = []
        self._budget = min(MAX_FRAMES, MAX_FRAMES_FOR_ALL_NODES // len(blame.group.members))
        alike: defaultdict[object, list[Key]] = defaultdict(list)
        self._ranks = {_key(seat): seat.rank for seat in blame.seats.values() if seat.state}
        for member in dict.fromkeys(seat.member for seat in blame.seats.values() if seat.state):
            evidence = member.evidence
            assert evidence is not None
            self.notes += [f"on {member.label}: {note}" for note in evidence.notes]
            shapes = [
                alike[tuple((frame.file, frame.line) for frame in stack if not frame.native)]
                for stack in evidence.stacks
            ]
            for sketch in evidence.sketches:
                key = member.label, sketch.process.pid
                self.sighted[key] = _Sighted(sketch, evidence, member.label)
                if key in self._ranks and sketch.stacks and evidence.stacks[sketch.stacks[0]]:
                    shapes[sketch.stacks[0]].append(key)
        self._alike = sorted(filter(None, alike.values()), key=len, reverse=True)

    def choose(self, culprits: list[Key]) -> list[Key]:
        """All if they fit; otherwise some culprits, and one rank for each stack."""
        if len(self.sighted) <= MAX_PROCESSES:
            return list(
                dict.fromkeys([*filter(self.sighted.__contains__, culprits), *self.sighted])
            )
        first = [key for key in culprits if key in self.sighted][:MAX_CULPRITS_LISTED]
        others = [keys[0] for keys in self._alike[:MAX_STACKS_LISTED]]
        chosen = list(dict.fromkeys(first + others))
        self.notes.insert(
            0,
            f"cut: {len(chosen)} of {len(self.sighted)} processes are listed, for {len(others)} of "
            f"{len(self._alike)} different stacks; stack_groups says which ranks share each",
        )
        return chosen

    def processes(self, chosen: list[Key]) -> dict[Key, Process]:
        found, frames = {}, 0
        for key in chosen:
            found[key] = self.sighted[key].process(_FEW_FRAMES if frames > self._budget else None)
            frames += sum(len(thread.frames) for thread in found[key].threads)
        if frames > self._budget:
            self.notes.insert(
                0, f"cut: beyond {self._budget} frames, threads have their {_FEW_FRAMES} innermost"
            )
        return found

    def stack_groups(self, listed: dict[Key, Process]) -> Iterator[StackGroup]:
        for keys in self._alike:
            if pids := tuple(key[1] or 0 for key in keys if key in listed):
                ranks = shorten(number_ranges(self._ranks[key] for key in keys), _MAX_LABEL)
                yield StackGroup(label=f"rank{'s' * (len(keys) > 1)} {ranks}", pids=pids)


def _edges(blame: Blame, listed: dict[Key, Process]) -> Iterator[WaitEdge]:
    for seat in blame.seats.values():
        if not seat.state or _key(seat) not in listed:
            continue
        host = seat.member.label
        if seat.state.obstacle:
            yield from (replace(e, host=host, on_host=host) for e in seat.state.obstacle.waits)
        for rank in blame.awaited_by(seat.rank)[:_MAX_AWAITED]:
            other = blame.seats.get(rank)
            if seat.state.wait and rank != seat.rank:
                yield WaitEdge(
                    pid=seat.pid,
                    what=seat.state.wait.what,
                    on_pid=other.pid if other else None,
                    on_rank=rank,
                    host=host,
                    on_host=other.member.label if other else None,
                )


def _unseen(blame: Blame) -> Iterator[tuple[Key, Process]]:
    """Culprits of which only the place is known."""
    for seat in blame.culprits[:MAX_CULPRITS_LISTED]:
        if seat.state is None:
            yield (
                _key(seat),
                Process(
                    pid=seat.pid,
                    ppid=0,
                    role="rank",
                    rank=seat.rank,
                    state="unknown",
                    unreadable="it was not read",
                    host=seat.member.label,
                ),
            )


def _with_frame(culprit: Culprit, process: Process | None) -> Culprit:
    frames = process.threads[0].frames if process and process.threads else ()
    return replace(culprit, frame=culprit.frame or next((f for f in frames if f.user), None))


def _confidence(blame: Blame) -> Confidence:
    if blame.unknown or not blame.culprits:
        return "low"
    if blame.waits and (blame.waits.closed or all(seat.is_dead for seat in blame.culprits)):
        return "medium" if blame.spared else "certain"
    return "medium" if blame.cause == "no-progress" or blame.spared else "high"


def make_finding(blame: Blame, opened: Opened, quiet: float) -> Finding:
    members, roll = blame.group.members, _Roll(blame)
    blamed = {(c.host or "", c.pid): c for c in islice(_culprits(blame), MAX_CULPRITS)}
    listed = roll.processes(roll.choose(list(blamed))) | dict(_unseen(blame))
    if len(blame.culprits) > MAX_CULPRITS:
        ranks = name_ranks(seat.rank for seat in blame.culprits)
        roll.notes.insert(0, f"cut: {MAX_CULPRITS} of the culprits are listed; they are {ranks}")
    said = wording.clauses(blame, quiet) or ["no rank has worked"]
    extent = f"{len(blame.seats)} ranks on {len(members)} nodes"
    # The incident speaks from where the trouble is.
    by_interest = [*(seat.member for seat in blame.culprits), *members]
    home = next((member for member in by_interest if member.evidence), members[0])
    incident = FleetIncident(
        id=opened.id,
        created_at=opened.created_at,
        host=home.label,
        kind="stall",
        cause=blame.cause,
        summary="; ".join(said),
        test=home.evidence.test if home.evidence else None,
        culprits=tuple(_with_frame(culprit, listed.get(key)) for key, culprit in blamed.items()),
        confidence=_confidence(blame),
        quiet_seconds=round(quiet, 1),
        evidence=(f"no work was seen in {extent} for {format_duration(quiet)}", *said)[quiet < 1 :],
        advice=ADVICE.get(blame.cause),
        job=home.evidence.job if home.evidence else None,
        waits=tuple(islice(_edges(blame, listed), MAX_EDGES)),
        stack_groups=tuple(roll.stack_groups(listed)),
        processes=tuple(listed.values()),
        notes=tuple(roll.notes[:_MAX_NOTES]),
        fleet=Span(
            nodes=len(members),
            ranks=blame.group.world_size,
            silent=tuple(member.label for member in blame.silent[:MAX_PROCESSES]),
            unknown=name_ranks(blame.unknown) if blame.unknown else None,
        ),
    )
    return Finding(
        token=os.urandom(8).hex(), incident=incident, innocent=blame.innocent, spared=blame.spared
    )
