"""The ranks of one group as plain data, and what comes of comparing them."""

import enum
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from hangwatch.incident.model import Cause
from hangwatch.judge.job.ranks import Claim
from hangwatch.judge.waits.model import Target, Wait
from hangwatch.observe.inside_model import Collective, GroupRecord


class LoopTurns(NamedTuple):
    """One of the user's loops, by a `name` that is the same in every rank."""

    name: str
    turns: tuple[int, ...]


@dataclass(frozen=True)
class Peer:
    """A rank, under a `pid` that is unique in its group.

    `site` is the line of its call, and `callers` are the user's lines that led there, innermost
    first. `loops` are outermost first. `gpu_works` if its GPU has lately moved memory.
    """

    pid: int
    claim: Claim
    wait: Wait | None = None
    site: tuple[tuple[str, int | None], ...] = ()
    exited_at: float | None = None
    exit_code: int | None = None
    records: tuple[GroupRecord, ...] = ()
    callers: tuple[tuple[str, int | None], ...] = ()
    loops: tuple[LoopTurns, ...] = ()
    gpu_works: bool = False


class ClueKind(enum.Enum):
    DIFFERENT_ADDRESSES = enum.auto()
    DIFFERENT_WORLD_SIZES = enum.auto()
    DIFFERENT_COLLECTIVES = enum.auto()
    DIFFERENT_CALLERS = enum.auto()
    OTHER_TURN = enum.auto()
    HAS_LEFT = enum.auto()
    NOT_ENTERED = enum.auto()
    AWAITED_COLLECTIVE = enum.auto()
    ENTERED_ALIKE = enum.auto()
    ALL_ON_GPUS = enum.auto()
    ALL_AT_THE_STORE = enum.auto()
    ALL_IN_ONE_CALL = enum.auto()


class Clue(NamedTuple):
    """What sets some ranks apart, or why nothing does.

    `sides` are the ranks that it is about. `collectives` has the recorded entry of each side, or
    else the one entry that the clue is about, in `group`. `lead` is how many turns of a loop the
    first side is ahead of the second.
    """

    kind: ClueKind
    sides: tuple[tuple[Peer, ...], ...] = ()
    collectives: tuple[Collective, ...] = ()
    group: GroupRecord | None = None
    lead: int = 0


@dataclass(frozen=True)
class RankWaits:
    """A rank may be among its own `targets`, since ranks share those lists.

    `closed` means that no rank is left to end the waits.
    `shows_a_fault` if a collective is unfinished, or the ranks have parted ways.
    `gpu_works` if that of any rank has lately moved memory.
    """

    cause: Cause
    targets: dict[int, list[Target]] = field(default_factory=dict)
    clues: tuple[Clue, ...] = ()
    names_nobody: bool = False
    closed: bool = False
    shows_a_fault: bool = False
    gpu_works: bool = False

    @cached_property
    def awaited(self) -> set[int]:
        lists = {id(on): on for on in self.targets.values()}.values()
        return {target.pid for on in lists for target in on if target.pid is not None}


# Sets of pids, the largest first.
Sides = list[list[int]]


def sides_by(pids: Mapping[int, object], key: Callable[[int], Hashable]) -> Sides:
    sides = defaultdict(list)
    for pid in pids:
        sides[key(pid)].append(pid)
    return sorted(sides.values(), key=lambda side: -len(side))


def peers_of(sides: Sides, peers: Mapping[int, Peer]) -> tuple[tuple[Peer, ...], ...]:
    return tuple(tuple(peers[pid] for pid in side) for side in sides)


def blame_minority(sides: Sides, cause: Cause, *clues: Clue, closed: bool = True) -> RankWaits:
    """The majority waits for the rest. In a tie each waits for the others, which is a cycle."""
    is_tie = len(sides[0]) == len(sides[1])
    blamed = [Target(pid) for side in (sides if is_tie else sides[1:]) for pid in side]
    waiting = [pid for side in (sides if is_tie else sides[:1]) for pid in side]
    return RankWaits(cause, dict.fromkeys(waiting, blamed), clues, closed=closed)
