"""Whom the ranks of one group wait for, and which of them are to blame when all of them wait.

The input is plain data, so the hub applies the same rules to ranks on many machines.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hangwatch.incident.model import Cause
from hangwatch.judge.catalogue import COMMUNICATION, Kind
from hangwatch.judge.job.ranks import Claim
from hangwatch.judge.waits.classify import Wait
from hangwatch.observe.inside_model import Collective, GroupRecord
from hangwatch.text import number_ranges

_CAUSES: dict[Kind, Cause] = {
    Kind.STORE: "store-wait",
    Kind.COLLECTIVE: "collective-wait",
    Kind.TRANSFER: "collective-wait",
    Kind.DEVICE: "device-wait",
}
_SETUP_ROWS = ("rendezvous", "store-host", "store-connect", "gloo-connect", "group-setup")
# Ranks may rightly give these operations inputs of different sizes.
_UNEVEN_OPERATIONS = ("all_to_all", "scatter", "gather")


class Target(NamedTuple):
    """A process, or a rank that has none here."""

    pid: int | None
    rank: int | None = None


@dataclass(frozen=True)
class Peer:
    """A rank, under a `pid` that is unique in its group. `site` is the line of its call."""

    pid: int
    claim: Claim
    wait: Wait | None = None
    site: tuple[tuple[str, int | None], ...] = ()
    exited_at: float | None = None
    exit_code: int | None = None
    records: tuple[GroupRecord, ...] = ()


@dataclass
class RankWaits:
    """A rank may be among its own `targets`, since ranks share those lists.

    `finding` says what sets the culprits apart, or why nobody is named. `closed` means that no
    rank is left to end the waits.
    """

    cause: Cause
    targets: dict[int, list[Target]] = field(default_factory=dict)
    finding: str | None = None
    names_nobody: bool = False
    closed: bool = False


Sides = list[list[int]]


def _sides(keys: dict[int, Hashable]) -> Sides:
    """Pids with equal keys, the largest set first."""
    sides = defaultdict(list)
    for pid, key in keys.items():
        sides[key].append(pid)
    return sorted(sides.values(), key=lambda side: -len(side))


def _outvoted(sides: Sides, cause: Cause, finding: str | None, *, closed: bool = True) -> RankWaits:
    """The majority waits for the rest. In a tie each waits for the others, which is a cycle."""
    is_tie = len(sides[0]) == len(sides[1])
    blamed = [Target(pid) for side in (sides if is_tie else sides[1:]) for pid in side]
    waiting = [pid for side in (sides if is_tie else sides[:1]) for pid in side]
    return RankWaits(cause, dict.fromkeys(waiting, blamed), finding, closed=closed)


def _describe_entry(entry: Collective) -> str:
    sizes = ", ".join(str(list(size)) for size in entry.sizes[:3])
    return f"in {entry.operation}({' '.join(filter(None, [sizes, *entry.dtypes[:1]]))})"


def _signature(entry: Collective) -> Hashable:
    is_uneven = any(word in entry.operation for word in _UNEVEN_OPERATIONS)
    return entry.operation, entry.dtypes[:1], None if is_uneven else entry.sizes


class _Group:
    def __init__(self, peers: Sequence[Peer], missing: Sequence[int], may_be_remote: bool) -> None:
        self.peers = {peer.pid: peer for peer in peers}
        self.by_number = {peer.claim.rank: peer for peer in peers}
        self.waits = {p.pid: p.wait for p in peers if p.wait and p.wait.kind in COMMUNICATION}
        self.missing, self.may_be_remote = missing, may_be_remote

    def sides(self, key: Callable[[Peer], Hashable]) -> Sides:
        return _sides({pid: key(self.peers[pid]) for pid in self.waits})

    def label(self, pids: list[int]) -> str:
        numbers = [rank for pid in pids if (rank := self.peers[pid].claim.rank) is not None]
        noun, shown = ("rank", numbers) if len(numbers) == len(pids) else ("pid", pids)
        return f"{noun}{'s' * (len(pids) > 1)} {number_ranges(shown)}"

    def contrast(self, sides: Sides, describe: Callable[[Peer], str]) -> str:
        return ", ".join(
            f"{self.label(side)} {describe(self.peers[side[0]])}" for side in sides[:4]
        )

    def majority_cause(self, sides: Sides) -> Cause:
        kinds = {
            self.waits[pid].kind for side in sides if len(side) == len(sides[0]) for pid in side
        }
        return next(cause for kind, cause in _CAUSES.items() if kind in kinds)

    def disagreement(self) -> RankWaits | None:
        """Ranks that cannot meet, because they were told different things."""
        claims = [self.peers[pid].claim for pid in self.waits]
        if not any(wait.row in _SETUP_ROWS for wait in self.waits.values()):
            return None
        if len(sides := self.sides(lambda peer: peer.claim.port)) == 1:
            # The host may call itself localhost while the others use its name.
            sides = _sides(
                {
                    p: c.machine
                    for p, c in zip(self.waits, claims, strict=True)
                    if c.rank != 0 or c.machine
                }
            )
        if len(sides) > 1 and all(claim.port for claim in claims):
            told = self.contrast(sides, lambda peer: f"at {peer.claim.address}")
            return _outvoted(sides, "store-wait", f"they disagree on the address: {told}")
        sides = self.sides(lambda peer: peer.claim.world_size)
        if len(sides) == 1 or not all(claim.world_size for claim in claims):
            return None
        told = self.contrast(sides, lambda peer: f"with {peer.claim.world_size}")
        finding = f"they disagree on the world size: {told}"
        right = [side for side in sides if self.peers[side[0]].claim.world_size == len(self.peers)]
        if len(sides[0]) == len(sides[1]) and right:
            wrong = [Target(pid) for side in sides if side is not right[0] for pid in side]
            return RankWaits("store-wait", dict.fromkeys(right[0], wrong), finding, closed=True)
        return _outvoted(sides, "store-wait", finding)

    def absentees(self) -> list[Target]:
        """Ranks that do not wait with the others. One that finished well is the last suspect."""
        others = [peer for peer in self.peers.values() if peer.pid not in self.waits]
        first = self.by_number.get(0)
        if first in others and any(wait.row == "nccl-id" for wait in self.waits.values()):
            return [Target(first.pid)]
        # Ranks that die later usually die of the first one's death.
        deaths = [p.exited_at for p in others if p.exited_at is not None and p.exit_code != 0]
        earliest = min(deaths, default=None)
        failed = [p for p in others if deaths and p.exited_at == earliest and p.exit_code != 0]
        blocked = [peer for peer in others if peer.exited_at is None]
        present = blocked + [peer for peer in failed if peer.exit_code is not None] or failed
        unseen = [] if present and self.may_be_remote else self.missing
        found = [Target(peer.pid) for peer in present] + [Target(None, rank) for rank in unseen]
        return found or [Target(peer.pid) for peer in others]

    def oldest_unfinished(self, logs: dict[int, tuple[Collective, ...]]) -> RankWaits | None:
        """In one process group, by its ranks' Flight Recorders."""
        pending = [entry.sequence for log in logs.values() for entry in log if not entry.finished]
        if not pending:
            return None
        number = min(pending)
        entries = {pid: c for pid, log in logs.items() for c in log if c.sequence == number}
        behind = [pid for pid, log in logs.items() if all(c.sequence < number for c in log)]
        sides = _sides({pid: _signature(entry) for pid, entry in entries.items()})
        if len(sides) > 1:
            told = self.contrast(sides, lambda peer: _describe_entry(entries[peer.pid]))
            return _outvoted(sides, "collective-mismatch", f"at collective #{number}: {told}")
        title = f"collective #{number} ({entries[sides[0][0]].operation})"
        if not behind:
            return RankWaits("collective-wait", finding=f"the wait is for {title}")
        awaited = [Target(pid) for pid in behind]
        elsewhere = all(p in self.waits and self.waits[p].kind is Kind.COLLECTIVE for p in behind)
        return RankWaits(
            "collective-mismatch" if elsewhere else "collective-wait",
            dict.fromkeys(entries.keys() & self.waits.keys(), awaited),
            f"{self.label(behind)} did not enter {title}",
            closed=elsewhere,
        )

    def from_recorders(self) -> RankWaits | None:
        logs: defaultdict[str, dict[int, tuple[Collective, ...]]] = defaultdict(dict)
        for peer in self.peers.values():
            for record in peer.records:
                logs[record.name][peer.pid] = record.collectives
        found = [result for name in sorted(logs) if (result := self.oldest_unfinished(logs[name]))]
        if not (naming := [result for result in found if result.targets]):
            return next(iter(found), None)
        # Ranks may be stuck in collectives of different process groups.
        is_mismatch = all(result.cause == "collective-mismatch" for result in naming)
        naming.sort(key=lambda result: -len(result.targets))
        targets = {pid: on for result in naming[::-1] for pid, on in result.targets.items()}
        finding = "; in another group, ".join(result.finding or "" for result in naming[:3])
        awaited = {
            target.pid for result in naming for on in result.targets.values() for target in on
        }
        if is_mismatch and len(naming) > 1 and awaited <= targets.keys():
            return _outvoted([list(r.targets) for r in naming], "collective-mismatch", finding)
        cause: Cause = "collective-mismatch" if is_mismatch else "collective-wait"
        return RankWaits(cause, targets, finding, closed=is_mismatch)

    def all_are_waiting(self) -> RankWaits:
        waits = self.waits
        kinds = {wait.kind for wait in waits.values()}
        targets = [Target(pid) for pid in waits]
        everyone = dict.fromkeys(waits, targets)
        if kinds == {Kind.DEVICE}:
            finding = "every rank waits on its GPU, and nothing shows which one is behind"
            return RankWaits("device-wait", finding=finding, names_nobody=True)
        if len(waits) == 1:
            return RankWaits(_CAUSES[kinds.pop()])
        if kinds == {Kind.TRANSFER}:
            return RankWaits("deadlock", everyone, closed=True)
        if Kind.DEVICE in kinds:
            sides = _sides({pid: wait.kind is Kind.DEVICE for pid, wait in waits.items()})
            return _outvoted(sides, "device-wait", None, closed=False)
        is_named = all(wait.operation for wait in waits.values())
        sides = _sides({
            pid: (wait.kind, wait.operation if is_named and wait.kind is not Kind.STORE else None)
            for pid, wait in waits.items()
        })  # fmt: skip
        if len(sides) == 1:
            sides = self.sides(lambda peer: peer.site)
        cause = "collective-mismatch" if kinds == {Kind.COLLECTIVE} else self.majority_cause(sides)
        if len(sides) > 1:
            return _outvoted(sides, cause, None, closed=kinds != {Kind.STORE})
        if kinds == {Kind.STORE}:
            return RankWaits(cause, everyone, "every rank waits, so none is left to set the key")
        finding = (
            "every rank is in the same call, so stacks name nobody: sizes, groups or the number of "
            "calls may differ, which hangwatch.torch.enable() would show"
        )
        return RankWaits("collective-wait", finding=finding, names_nobody=True)

    def judge(self) -> RankWaits:
        if disagreement := self.disagreement():
            return disagreement
        recorded = self.from_recorders()
        if recorded and recorded.cause == "collective-mismatch":
            return recorded
        if absent := self.absentees():
            cause = self.majority_cause(_sides({pid: w.kind for pid, w in self.waits.items()}))
            result = RankWaits(cause, dict.fromkeys(self.waits, absent))
        else:
            result = self.all_are_waiting()
        if recorded and recorded.targets:
            result.names_nobody, result.finding = False, recorded.finding
            result.targets = (result.targets if absent else {}) | recorded.targets
        elif recorded:
            same = ", which every rank has entered alike, so nobody is named" * result.names_nobody
            result.finding = f"{recorded.finding}{same}"
        for pid in result.targets:
            named = self.waits[pid].peer if pid in self.waits else None
            if named is not None and (peer := self.by_number.get(named)) and peer.pid != pid:
                result.targets[pid] = [Target(peer.pid)]
        return result


def rank_waits(
    peers: Sequence[Peer], missing: Sequence[int], *, may_be_remote: bool
) -> RankWaits | None:
    """None if no rank waits for another. `missing` are the ranks of which nothing is known."""
    group = _Group(peers, missing, may_be_remote)
    return group.judge() if group.waits else None
