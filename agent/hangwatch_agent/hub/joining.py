"""Which parts are one group: those that meet at one place, in one run of their job."""

import ipaddress
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from hangwatch.cluster.wire import Rendezvous
from hangwatch_agent.hub.members import Member

# For the error in a start time that was sent as an age.
_START_SLACK_SECONDS = 1.0
# Two live runs at one address can be told apart only if they started this far apart.
_DISTINCT_RUNS_SECONDS = 30.0


@dataclass
class RankGroup:
    """Members in the order of their start. A group `has_rival` if some of its dead or missing
    ranks have been started again, so that the live ones may have gone on with those."""

    members: list[Member]
    has_rival: bool = False

    @cached_property
    def world_size(self) -> int:
        sizes = Counter[int]()
        for member in self.members:
            sizes[member.part.world_size] += len(member.part.ranks)
        return min(sizes, key=lambda size: (-sizes[size], size))

    @cached_property
    def ranks(self) -> set[int]:
        return {rank for member in self.members for rank in member.part.ranks}

    @property
    def is_filled(self) -> bool:
        return len(self.ranks) >= self.world_size and not self.missing()

    def missing(self) -> list[int]:
        return [rank for rank in range(self.world_size) if rank not in self.ranks]


def _has_clash(members: Iterable[Member]) -> bool:
    ranks = [rank for member in members for rank in member.part.ranks]
    return len(ranks) != len(set(ranks))


def _short_name(address: str) -> str:
    try:
        ipaddress.ip_address(address)
    except ValueError:
        return address.partition(".")[0]
    return address


def _by_address(members: list[Member]) -> Iterable[list[Member]]:
    """Rank 0's machine may call itself localhost, while the others use its name or address."""
    hosted: set[str] = set()
    answering: defaultdict[str, set[str]] = defaultdict(set)
    for member in members:
        if 0 in member.part.ranks:
            hosted.add(address := member.part.rendezvous.address)
            for alias in member.part.aliases:
                answering[_short_name(alias)].add(address)
    places = defaultdict(list)
    for member in members:
        if (address := member.part.rendezvous.address) not in hosted:
            candidates = answering.get(_short_name(address), ())
            address = next(iter(candidates)) if len(candidates) == 1 else address
        places[address].append(member)
    return places.values()


def _runs(members: list[Member], now: float) -> Iterator[list[Member]]:
    """A part begins a new run if the group before it was already full, or had all exited."""
    run: list[Member] = []
    filled_at, left_at = math.inf, -math.inf
    for member in sorted(members, key=lambda member: (member.started_at, member.part.id)):
        if run and member.started_at > min(filled_at, left_at) + _START_SLACK_SECONDS:
            yield run
            run, filled_at, left_at = [], math.inf, -math.inf
        run.append(member)
        filled_at, left_at = min(filled_at, member.filled_at), max(left_at, member.left_at(now))
    yield run


def _split_jobs(run: list[Member], now: float) -> Iterator[list[Member]]:
    """Parts that claim one rank are of different jobs. If it is unclear which, none is joined."""
    pending = [run]
    while pending:
        if not _has_clash(members := pending.pop()):
            yield members
            continue
        gap, cut = max(
            (members[i].started_at - members[i - 1].started_at, i) for i in range(1, len(members))
        )
        if gap >= _DISTINCT_RUNS_SECONDS or not any(m.is_live(now) for m in members[:cut]):
            pending += [members[cut:], members[:cut]]
        else:
            yield from ([member] for member in members)


def _mark_rivals(groups: list[RankGroup], now: float) -> None:
    """Mark groups that may be one job: a partial restart looks like an incomplete rerun."""
    live = [[member for member in group.members if member.is_live(now)] for group in groups]
    for group, own, successors in zip(groups, live, live[1:], strict=False):
        group.has_rival = bool(successors) and not _has_clash([*own, *successors])


def find_groups(members: Iterable[Member], now: float) -> list[RankGroup]:
    meetings: defaultdict[Rendezvous, list[Member]] = defaultdict(list)
    for member in members:
        given = member.part.rendezvous
        meetings[Rendezvous(port=given.port, run=given.run, slurm=given.slurm)].append(member)
    found = []
    for meeting in meetings.values():
        for place in _by_address(meeting):
            groups = [
                RankGroup(part) for run in _runs(place, now) for part in _split_jobs(run, now)
            ]
            _mark_rivals(groups, now)
            found += groups
    return found
