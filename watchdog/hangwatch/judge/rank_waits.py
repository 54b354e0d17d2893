"""Whom the ranks of one group wait for, and which of them are to blame when all of them wait."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from hangwatch.incident.model import Cause
from hangwatch.judge.catalogue import COMMUNICATION, Kind
from hangwatch.judge.groups import Group
from hangwatch.judge.records import ProcessHistory
from hangwatch.judge.waits import Wait
from hangwatch.observe.inside_model import Collective
from hangwatch.text import number_ranges

_CAUSES: dict[Kind, Cause] = {
    Kind.STORE: "store-wait",
    Kind.COLLECTIVE: "collective-wait",
    Kind.TRANSFER: "collective-wait",
    Kind.DEVICE: "device-wait",
}
_SETUP_ROWS = ("rendezvous", "store-host", "store-connect", "gloo-connect", "group-setup")


class Target(NamedTuple):
    """A process, or a rank that has none here."""

    pid: int | None
    rank: int | None = None


@dataclass
class RankWaits:
    """`finding` says what sets the culprits apart, or why nobody is named."""

    cause: Cause
    targets: dict[int, list[Target]] = field(default_factory=dict)
    finding: str | None = None
    names_nobody: bool = False
    closed: bool = False


def _label(group: Group, pids: list[int]) -> str:
    numbers = [rank for pid in pids if (rank := group.claims[pid].rank) is not None]
    if len(numbers) < len(pids):
        return f"pid{'s' * (len(pids) > 1)} {number_ranges(pids)}"
    return f"rank{'s' * (len(pids) > 1)} {number_ranges(numbers)}"


def _sides(pids: list[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    """Largest first."""
    sides = defaultdict(list)
    for pid in pids:
        sides[key(pid)].append(pid)
    return sorted(sides.values(), key=lambda side: -len(side))


def _outvoted(sides: list[list[int]], cause: Cause, finding: str | None) -> RankWaits:
    """The majority waits for the rest. In a tie each side waits for the others: a cycle."""
    everyone = [pid for side in sides for pid in side]
    waiting = sides if len(sides[0]) == len(sides[1]) else sides[:1]
    targets = {
        pid: [Target(other) for other in everyone if other not in side]
        for side in waiting
        for pid in side
    }
    return RankWaits(cause, targets, finding, closed=True)


def _contrast(group: Group, sides: list[list[int]], describe: Callable[[int], str]) -> str:
    return "; ".join(f"{_label(group, side)} {describe(side[0])}" for side in sides[:4])


def _disagreement(group: Group, waits: Mapping[int, Wait]) -> RankWaits | None:
    """Ranks that cannot meet, because they were told different things."""
    pids, claims = list(waits), group.claims
    if not any(wait.row in _SETUP_ROWS for wait in waits.values()):
        return None
    if len(sides := _sides(pids, lambda pid: claims[pid].port)) == 1:
        sides = _sides(
            pids,
            lambda pid: claims[pid].host and claims[pid].host.replace("localhost", "127.0.0.1"),
        )  # type: ignore[union-attr]
    if len(sides) > 1 and all(claims[pid].port for pid in pids):
        told = _contrast(group, sides, lambda pid: f"at {claims[pid].address}")
        return _outvoted(sides, "store-wait", f"they disagree on the address: {told}")
    sides = _sides(pids, lambda pid: claims[pid].world_size)
    if len(sides) == 1 or not all(claims[pid].world_size for pid in pids):
        return None
    told = _contrast(group, sides, lambda pid: f"with {claims[pid].world_size}")
    finding = f"they disagree on the world size: {told}"
    right = [side for side in sides if claims[side[0]].world_size == len(group.ranks)]
    if len(sides[0]) == len(sides[1]) and right:
        wrong = [Target(pid) for pid in pids if pid not in right[0]]
        return RankWaits("store-wait", dict.fromkeys(right[0], wrong), finding, closed=True)
    return _outvoted(sides, "store-wait", finding)


def _first_to_fail(dead: list[ProcessHistory]) -> list[ProcessHistory]:
    """Ranks that die later usually die of the first one's death."""
    failed = [rank for rank in dead if rank.exit and rank.exit.code != 0]
    first = min((rank.exited_at for rank in failed), default=0)
    return [rank for rank in failed if rank.exited_at == first]


def _absentees(group: Group, waits: Mapping[int, Wait]) -> list[Target]:
    """Ranks that are not waiting with the others. One that finished well is the last suspect."""
    others = [rank for rank in (*group.ranks, *group.unnumbered) if rank.pid not in waits]
    dead = [rank for rank in others if not rank.alive]
    failed = _first_to_fail(dead)
    known_failures = [rank for rank in failed if rank.exit and rank.exit.code is not None]
    present = [rank for rank in others if rank.alive] + known_failures or failed
    first = group.by_number(0)
    if first and first in others and any(wait.row == "nccl-id" for wait in waits.values()):
        return [Target(first.pid)]
    if present and group.may_span_machines:
        return [Target(rank.pid) for rank in present]
    found = [Target(rank.pid) for rank in present] + [Target(None, n) for n in group.missing]
    return found or [Target(rank.pid) for rank in dead]


def _describe_entry(entry: Collective) -> str:
    sizes = ", ".join(str(list(size)) for size in entry.sizes[:3])
    return f"in {entry.operation}({' '.join(filter(None, [sizes, *entry.dtypes[:1]]))})"


def _signature(entry: Collective) -> Hashable:
    # Ranks may rightly give these operations inputs of different sizes.
    is_uneven = any(word in entry.operation for word in ("all_to_all", "scatter", "gather"))
    return entry.operation, entry.dtypes[:1], None if is_uneven else entry.sizes


def _from_recorders(group: Group, waits: Mapping[int, Wait]) -> RankWaits | None:
    """The oldest collective that some rank has entered and not finished."""
    logs: defaultdict[str, dict[int, tuple[Collective, ...]]] = defaultdict(dict)
    for rank in group.live:
        for record in rank.recorder.groups if rank.recorder else ():
            logs[record.name][rank.pid] = record.collectives
    fallback = None
    for _, by_rank in sorted(logs.items()):
        pending = [c.sequence for log in by_rank.values() for c in log if not c.finished]
        if not pending:
            continue
        sequence = min(pending)
        entries = {p: c for p, log in by_rank.items() for c in log if c.sequence == sequence}
        behind = [p for p, log in by_rank.items() if all(c.sequence < sequence for c in log)]
        sides = _sides(list(entries), lambda pid, seen=entries: _signature(seen[pid]))  # type: ignore[misc]
        title = f"collective #{sequence} ({entries[sides[0][0]].operation})"
        if len(sides) > 1:
            told = _contrast(group, sides, lambda pid, seen=entries: _describe_entry(seen[pid]))  # type: ignore[misc]
            return _outvoted(sides, "collective-mismatch", f"at collective #{sequence}: {told}")
        if behind:
            finding = f"{_label(group, behind)} did not enter {title}"
            is_mismatch = all(pid in waits and waits[pid].kind is Kind.COLLECTIVE for pid in behind)
            targets = {pid: [Target(p) for p in behind] for pid in entries if pid in waits}
            cause: Cause = "collective-mismatch" if is_mismatch else "collective-wait"
            fallback = _merge(fallback, RankWaits(cause, targets, finding, closed=is_mismatch))
        else:
            fallback = fallback or RankWaits("collective-wait", finding=f"they are in {title}")
    return fallback


def _merge(first: RankWaits | None, second: RankWaits) -> RankWaits:
    """Ranks may be stuck in collectives of different process groups."""
    if first is None or not first.targets:
        return second
    first.targets = second.targets | first.targets
    first.finding = f"{first.finding}; {second.finding}"
    return first


def _all_are_waiting(
    group: Group, waits: Mapping[int, Wait], site: Callable[[int], Hashable]
) -> RankWaits:
    pids, kinds = list(waits), {wait.kind for wait in waits.values()}
    peers = {pid: [Target(other) for other in pids if other != pid] for pid in pids}
    if len(pids) == 1:
        return RankWaits(_CAUSES[waits[pids[0]].kind])
    if kinds == {Kind.TRANSFER}:
        return RankWaits("deadlock", peers, closed=True)
    if kinds == {Kind.DEVICE}:
        finding = "every rank waits on its GPU, and nothing shows which one is behind"
        return RankWaits("device-wait", finding=finding, names_nobody=True)
    if Kind.DEVICE in kinds:
        sides = _sides(pids, lambda pid: waits[pid].kind is Kind.DEVICE)
        result = _outvoted(sides, "device-wait", None)
        result.closed = False
        return result
    named = all(wait.operation for wait in waits.values())
    sides = _sides(
        pids,
        lambda pid: (
            waits[pid].kind,
            waits[pid].operation if named and waits[pid].kind is not Kind.STORE else None,
        ),
    )
    if len(sides) == 1:
        sides = _sides(pids, site)
    cause = "collective-mismatch" if kinds == {Kind.COLLECTIVE} else _majority_cause(sides, waits)
    if len(sides) > 1:
        result = _outvoted(sides, cause, None)
        result.closed = kinds != {Kind.STORE}
        return result
    if kinds == {Kind.STORE}:
        return RankWaits(
            cause, peers, "every rank waits in the store, so none is left to set the key"
        )
    finding = (
        "every rank is in the same call, so stacks name nobody: sizes, groups or the number of "
        "calls may differ, which hangwatch.torch.enable() would show"
    )
    return RankWaits("collective-wait", finding=finding, names_nobody=True)


def _majority_cause(sides: list[list[int]], waits: Mapping[int, Wait]) -> Cause:
    kinds = {waits[pid].kind for side in sides if len(side) == len(sides[0]) for pid in side}
    return next(cause for kind, cause in _CAUSES.items() if kind in kinds)


def rank_waits(
    group: Group, all_waits: Mapping[int, Wait | None], site: Callable[[int], Hashable]
) -> RankWaits | None:
    """None if no rank waits for another. `site` gives the line from which a rank made its call."""
    waits = {pid: w for pid, w in all_waits.items() if w and w.kind in COMMUNICATION}
    if not waits:
        return None
    if disagreement := _disagreement(group, waits):
        return disagreement
    recorded = _from_recorders(group, waits)
    if recorded and recorded.cause == "collective-mismatch":
        return recorded
    if absent := _absentees(group, waits):
        cause = _majority_cause(_sides(list(waits), lambda pid: waits[pid].kind), waits)
        result = RankWaits(cause, dict.fromkeys(waits, absent))
    else:
        result = _all_are_waiting(group, waits, site)
    if recorded and recorded.targets:
        result.names_nobody, result.finding = False, recorded.finding
        result.targets = (result.targets if absent else {}) | recorded.targets
    elif recorded:
        same = "every rank has entered it with the same arguments" if result.names_nobody else None
        result.finding = ", and ".join(filter(None, [recorded.finding, same]))
    for pid in result.targets:
        peer = group.by_number(waits[pid].peer) if waits[pid].peer is not None else None
        if peer and peer.pid != pid:
            result.targets[pid] = [Target(peer.pid)]
    return result
