"""Whom the ranks of one group wait for, and which of them are to blame when all of them wait."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from hangwatch.incident.model import Cause
from hangwatch.judge.waits.model import Target
from hangwatch.judge.waits.parting import parted
from hangwatch.judge.waits.peers import (
    Clue,
    ClueKind,
    Peer,
    RankWaits,
    Sides,
    blame_minority,
    peers_of,
    sides_by,
)
from hangwatch.judge.waits.recorders import has_unfinished, recorded_waits
from hangwatch.libraries.rules import Kind, Trait

_CAUSES: dict[Kind, Cause] = {
    Kind.STORE: "store-wait",
    Kind.COLLECTIVE: "collective-wait",
    Kind.TRANSFER: "collective-wait",
    Kind.DEVICE: "device-wait",
}


class _Comparison:
    def __init__(self, peers: Sequence[Peer], missing: Sequence[int], may_be_remote: bool) -> None:
        self.peers = {peer.pid: peer for peer in peers}
        self.by_number = {peer.claim.rank: peer for peer in peers}
        self.waits = {p.pid: p.wait for p in peers if p.wait and p.wait.is_between_ranks}
        self.missing, self.may_be_remote = missing, may_be_remote
        # Where most ranks have finished, it is the rest that are in a call too many.
        left = [pid for pid, wait in self.waits.items() if Trait.LEAVES in wait.traits]
        self.left = left if 2 * len(left) <= len(self.waits) > len(left) else []
        for pid in self.left:
            del self.waits[pid]

    def sides(self, key: Callable[[Peer], Hashable]) -> Sides:
        return sides_by(self.waits, lambda pid: key(self.peers[pid]))

    def any_wait_has(self, trait: Trait) -> bool:
        return any(trait in wait.traits for wait in self.waits.values())

    def majority_cause(self, sides: Sides) -> Cause:
        largest = (side for side in sides if len(side) == len(sides[0]))
        kinds = {self.waits[pid].kind for side in largest for pid in side}
        return next(cause for kind, cause in _CAUSES.items() if kind in kinds)

    def disagreement(self) -> RankWaits | None:
        """Ranks that cannot meet, because they were told different things."""
        if not self.any_wait_has(Trait.RENDEZVOUS):
            return None
        claims = {pid: self.peers[pid].claim for pid in self.waits}
        if len(sides := self.sides(lambda peer: peer.claim.port)) == 1:
            # The host may call itself localhost while the others use its name.
            naming = {pid: c for pid, c in claims.items() if c.rank != 0 or c.machine}
            sides = sides_by(naming, lambda pid: claims[pid].machine)
        if len(sides) > 1 and all(claim.port for claim in claims.values()):
            clue = Clue(ClueKind.DIFFERENT_ADDRESSES, peers_of(sides, self.peers))
            return blame_minority(sides, "store-wait", clue)
        sides = self.sides(lambda peer: peer.claim.world_size)
        if len(sides) == 1 or not all(claim.world_size for claim in claims.values()):
            return None
        clue = Clue(ClueKind.DIFFERENT_WORLD_SIZES, peers_of(sides, self.peers))
        right = [side for side in sides if claims[side[0]].world_size == len(self.peers)]
        if len(sides[0]) == len(sides[1]) and right:
            wrong = [Target(pid) for side in sides if side is not right[0] for pid in side]
            return RankWaits("store-wait", dict.fromkeys(right[0], wrong), (clue,), closed=True)
        return blame_minority(sides, "store-wait", clue)

    def absentees(self) -> list[Target]:
        """Ranks that do not wait with the others. One that exited with 0 is the last suspect."""
        others = [peer for peer in self.peers.values() if peer.pid not in self.waits]
        first = self.by_number.get(0)
        if first in others and self.any_wait_has(Trait.AWAITS_RANK_ZERO):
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

    def all_are_waiting(self) -> RankWaits:
        waits = self.waits
        kinds = {wait.kind for wait in waits.values()}
        targets = [Target(pid) for pid in waits]
        everyone = dict.fromkeys(waits, targets)
        waiting = {pid: self.peers[pid] for pid in waits}
        if len(waits) == 1:
            return RankWaits(_CAUSES[kinds.pop()])
        if kinds == {Kind.DEVICE}:
            if result := parted(waiting, "device-wait", closed=False):
                return replace(result, shows_a_fault=True)
            return RankWaits("device-wait", clues=(Clue(ClueKind.ALL_ON_GPUS),), names_nobody=True)
        if kinds == {Kind.TRANSFER}:
            return RankWaits("deadlock", everyone, closed=True)
        if Kind.DEVICE in kinds:
            sides = sides_by(waits, lambda pid: waits[pid].kind is Kind.DEVICE)
            return blame_minority(sides, "device-wait", closed=False)
        is_named = all(wait.operation for wait in waits.values())

        def call(pid: int) -> Hashable:
            wait = waits[pid]
            return wait.kind, wait.operation if is_named and wait.kind is not Kind.STORE else None

        if len(sides := sides_by(waits, call)) == 1:
            is_collective = kinds == {Kind.COLLECTIVE}
            if is_collective and (result := parted(waiting, "collective-mismatch", closed=True)):
                return result
            sides = self.sides(lambda peer: peer.site)
        cause = "collective-mismatch" if kinds == {Kind.COLLECTIVE} else self.majority_cause(sides)
        if len(sides) > 1:
            return blame_minority(sides, cause, closed=kinds != {Kind.STORE})
        if kinds == {Kind.STORE}:
            return RankWaits(cause, everyone, (Clue(ClueKind.ALL_AT_THE_STORE),))
        clue = Clue(ClueKind.ALL_IN_ONE_CALL)
        return RankWaits("collective-wait", clues=(clue,), names_nobody=True)

    def with_named_peers(self, result: RankWaits) -> RankWaits:
        """A send or recv waits for the rank that it names."""
        named = {}
        for pid in result.targets:
            number = self.waits[pid].peer if pid in self.waits else None
            if number is not None and (peer := self.by_number.get(number)) and peer.pid != pid:
                named[pid] = [Target(peer.pid)]
        return replace(result, targets=result.targets | named)

    def with_the_rest(self, recorded: RankWaits) -> dict[int, list[Target]]:
        """Ranks that wait outside the group at fault are held up by the same ones, at a remove."""
        first = next(iter(recorded.targets.values()), [])
        rest = [pid for pid in self.waits if pid not in recorded.awaited]
        return dict.fromkeys(rest if first else (), first) | recorded.targets

    def _is_at_a_meeting(self, pid: int) -> bool:
        wait = self.waits[pid]
        if wait.kind is not Kind.DEVICE or Trait.MEETS_RANKS in wait.traits:
            return True
        return Trait.AWAITS_RANKS in wait.traits and has_unfinished(self.peers[pid])

    def awaits_one_kernel(self) -> bool:
        """Whether some ranks have simply reached a meeting before another's GPU was done."""
        elsewhere = [pid for pid in self.waits if not self._is_at_a_meeting(pid)]
        return len(elsewhere) < len(self.waits) and any(
            self.waits[pid].may_be_one_kernel and not has_unfinished(self.peers[pid])
            for pid in elsewhere
        )

    def is_outvoted(self, recorded: RankWaits) -> bool:
        """The recorder has no entry for a store or a transfer, where most ranks may be meeting."""
        waits = (self.waits.get(pid) for pid in recorded.awaited)
        is_unrecorded = all(wait and wait.kind in (Kind.STORE, Kind.TRANSFER) for wait in waits)
        return is_unrecorded and len(recorded.awaited) >= len(recorded.targets)

    def judge(self) -> RankWaits:
        if disagreement := self.disagreement():
            return disagreement
        recorded = recorded_waits(self.peers, self.waits)
        if recorded and recorded.cause == "collective-mismatch":
            return replace(recorded, targets=self.with_the_rest(recorded), shows_a_fault=True)
        if absent := self.absentees():
            cause = self.majority_cause(sides_by(self.waits, lambda pid: self.waits[pid].kind))
            left = peers_of([self.left], self.peers)
            clues = [Clue(ClueKind.HAS_LEFT, left)] if self.left else []
            result = RankWaits(cause, dict.fromkeys(self.waits, absent), tuple(clues))
        else:
            result = self.all_are_waiting()
        if recorded and recorded.targets and not self.is_outvoted(recorded):
            targets = result.targets | recorded.targets if absent else self.with_the_rest(recorded)
            result = replace(result, targets=targets, clues=recorded.clues, names_nobody=False)
        elif recorded:
            clue = recorded.clues[0]
            if result.names_nobody and clue.kind is ClueKind.AWAITED_COLLECTIVE:
                clue = clue._replace(kind=ClueKind.ENTERED_ALIKE)
            result = replace(result, clues=(*(() if result.names_nobody else result.clues), clue))
        return self.with_named_peers(replace(result, shows_a_fault=True) if recorded else result)


def rank_waits(
    peers: Sequence[Peer], missing: Sequence[int], *, may_be_remote: bool
) -> RankWaits | None:
    """None if no rank waits for another. `missing` are the ranks of which nothing is known."""
    comparison = _Comparison(peers, missing, may_be_remote)
    if not comparison.waits:
        return None
    result = comparison.judge()
    return replace(
        result,
        shows_a_fault=result.shows_a_fault and not comparison.awaits_one_kernel(),
        gpu_works=any(peer.gpu_works for peer in peers),
    )
