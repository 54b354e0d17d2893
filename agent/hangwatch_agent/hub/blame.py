"""Whom a stalled group waits for, by the rules that a node applies to its own ranks."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import cast

from hangwatch.cluster import convert
from hangwatch.cluster.wire import Deadline, RankState
from hangwatch.incident.model import Cause
from hangwatch.judge.catalogue import COMMUNICATION, Kind
from hangwatch.judge.job.ranks import Claim
from hangwatch.judge.waits.classify import Wait
from hangwatch.judge.waits.rank_waits import Peer, RankWaits, rank_waits
from hangwatch.judge.waits.sinks import closed_sets
from hangwatch_agent.hub.joining import RankGroup
from hangwatch_agent.hub.members import Member

# Thousands of ranks have the same few logs.
_converted = lru_cache(maxsize=16)(convert.log_from_wire)


@dataclass(frozen=True)
class Seat:
    """A rank that some node has reported. `state` is None if nothing current is known of it."""

    rank: int
    member: Member
    state: RankState | None

    @property
    def pid(self) -> int:
        return self.member.part.ranks[self.rank]

    @cached_property
    def wait(self) -> Wait | None:
        return convert.wait_from_wire(self.state.wait) if self.state else None

    @property
    def is_waiting(self) -> bool:
        return self.wait is not None and self.wait.kind in COMMUNICATION

    @property
    def is_dead(self) -> bool:
        return self.state is not None and self.state.exited is not None


def _peer(seat: Seat, state: RankState) -> Peer:
    """Under its rank, since pids repeat across machines."""
    member = seat.member
    assert member.evidence is not None
    return Peer(
        pid=seat.rank,
        claim=Claim(seat.rank, None, member.part.world_size, port=member.part.rendezvous.port),
        wait=seat.wait,
        site=state.site,
        exited_at=None if state.exited is None else member.evidence_at - state.exited,
        exit_code=state.exit_code,
        records=_converted(member.evidence.logs[state.log]),
    )


class Blame:
    def __init__(self, group: RankGroup, now: float) -> None:
        self.group, self.missing = group, group.missing()
        self.silent = [member for member in group.members if member.is_silent(now)]
        self.unread = [m for m in group.members if not m.evidence and not m.is_silent(now)]
        seats: dict[int, Seat] = {}
        for member in group.members:
            known = member.evidence.ranks if member.evidence and not member.is_silent(now) else ()
            states = {state.rank: state for state in known}
            seats |= {rank: Seat(rank, member, states.get(rank)) for rank in member.part.ranks}
        self.seats = dict(sorted(seats.items()))

    @cached_property
    def unknown(self) -> list[int]:
        return [*self.missing, *(rank for rank, seat in self.seats.items() if not seat.state)]

    @cached_property
    def deadline(self) -> Deadline | None:
        return next(filter(None, (member.part.deadline for member in self.group.members)), None)

    @cached_property
    def waits(self) -> RankWaits | None:
        peers = [_peer(seat, seat.state) for seat in self.seats.values() if seat.state]
        return rank_waits(peers, self.unknown, may_be_remote=True)

    @cached_property
    def _target_lists(self) -> dict[int, list[int]]:
        """By the identity of the list. Ranks share those, which keeps a tie of thousands linear."""
        shared = {id(on): on for on in (self.waits.targets.values() if self.waits else ())}
        return {
            key: [
                rank for pid, absent in on if (rank := absent if pid is None else pid) is not None
            ]
            for key, on in shared.items()
        }

    def awaited_by(self, rank: int) -> list[int]:
        """May include `rank` itself. Equal answers are one object."""
        targets = self.waits.targets.get(rank) if self.waits else None
        return [] if targets is None else self._target_lists[id(targets)]

    def _ends(self) -> Iterable[int]:
        if self.waits is None:
            live = [rank for rank, seat in self.seats.items() if seat.state and not seat.is_dead]
            return live or self.unknown
        edges: dict[Hashable, Iterable[Hashable]] = {
            ("list", key): ranks for key, ranks in self._target_lists.items()
        }
        for rank, seat in self.seats.items():
            if targets := self.waits.targets.get(rank):
                edges[rank] = [("list", id(targets))]
            elif seat.is_waiting and not self.waits.names_nobody:
                edges[rank] = []
        return (end for ends in closed_sets(edges) for end in ends if isinstance(end, int))

    @cached_property
    def culprits(self) -> list[Seat]:
        """A rank that no node has reported may be at work, and is not blamed."""
        ends = [self.seats[rank] for rank in sorted(self._ends()) if rank in self.seats]
        return [seat for seat in ends if _own_cause(seat) == "stopped"] or ends

    @cached_property
    def cause(self) -> Cause:
        own = [cause for seat in self.culprits if (cause := _own_cause(seat))]
        if "stopped" in own:
            return "stopped"
        if self.waits and not (self.deadline and self.waits.names_nobody):
            return self.waits.cause
        if own:
            return own[0]
        return cast(Cause, self.deadline.cause) if self.deadline else "no-progress"

    def _not_understood(self) -> Iterator[tuple[Member, str]]:
        """The wait kinds and causes that only a newer node knows."""
        for member in self.group.members:
            if (deadline := member.part.deadline) and not convert.is_known_cause(deadline.cause):
                yield member, deadline.cause
        for seat in self.seats.values():
            wait, obstacle = (seat.state.wait, seat.state.obstacle) if seat.state else (None, None)
            if wait and not convert.is_known_kind(wait.kind):
                yield seat.member, wait.kind
            if obstacle and not convert.is_known_cause(obstacle.cause):
                yield seat.member, obstacle.cause

    @property
    def innocent(self) -> str | None:
        for member, name in self._not_understood():
            return f"not ended: the hub does not know the {name!r} that {member.label} reports"
        if self.cause == "device-wait" and self.waits and self.waits.names_nobody:
            return "not ended: every rank waits on its GPU, and no deadline was declared"
        return None

    @property
    def spared(self) -> str | None:
        """Why `--on-stall auto` would leave it."""
        for seat in self.seats.values():
            if seat.state and seat.state.obstacle and (reason := seat.state.obstacle.spared):
                return f"{reason} (rank {seat.rank} on {seat.member.label})"
        waits = (seat.wait for seat in self.seats.values())
        on_gpu = [wait for wait in waits if wait and wait.kind is Kind.DEVICE]
        are_well = all(
            seat.is_waiting or (seat.state and seat.state.exit_code == 0) for seat in self.culprits
        )
        if on_gpu and are_well and not any(wait.row == "nccl-wait" for wait in on_gpu):
            return "not ended: a rank may be in one long GPU kernel, so it may clear by itself"
        return None


def _own_cause(seat: Seat) -> Cause | None:
    """It may be a newer node's, which the incident then has as it came."""
    obstacle = seat.state.obstacle if seat.state else None
    return cast(Cause, obstacle.cause) if obstacle and obstacle.cause != "no-progress" else None
