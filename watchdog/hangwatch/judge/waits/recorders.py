"""Whom ranks wait for, going by their Flight Recorders."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from hangwatch.incident.model import Cause
from hangwatch.judge.waits.model import Target, Wait
from hangwatch.judge.waits.peers import (
    Clue,
    ClueKind,
    Peer,
    RankWaits,
    blame_minority,
    peers_of,
    sides_by,
)
from hangwatch.libraries.rules import Kind
from hangwatch.observe.inside_model import Collective

# Ranks may rightly give these operations inputs of different sizes.
_UNEVEN_OPERATIONS = ("all_to_all", "scatter", "gather")
_MAX_CLUES = 3

Logs = dict[int, tuple[Collective, ...]]


def _signature(entry: Collective) -> Hashable:
    is_uneven = any(word in entry.operation for word in _UNEVEN_OPERATIONS)
    return entry.operation, entry.dtypes[:1], None if is_uneven else entry.sizes


def _oldest_unfinished(
    logs: Logs, peers: Mapping[int, Peer], waits: Mapping[int, Wait]
) -> RankWaits | None:
    """In one process group."""
    pending = [entry.sequence for log in logs.values() for entry in log if not entry.finished]
    if not pending:
        return None
    number = min(pending)
    entries = {pid: c for pid, log in logs.items() for c in log if c.sequence == number}
    behind = [pid for pid, log in logs.items() if all(c.sequence < number for c in log)]
    sides = sides_by(entries, lambda pid: _signature(entries[pid]))
    collectives = tuple(entries[side[0]] for side in sides)
    if len(sides) > 1:
        clue = Clue(ClueKind.DIFFERENT_COLLECTIVES, peers_of(sides, peers), collectives)
        return blame_minority(sides, "collective-mismatch", clue)
    if not behind:
        clue = Clue(ClueKind.AWAITED_COLLECTIVE, collectives=collectives)
        return RankWaits("collective-wait", clues=(clue,))
    elsewhere = all(pid in waits and waits[pid].kind is Kind.COLLECTIVE for pid in behind)
    return RankWaits(
        "collective-mismatch" if elsewhere else "collective-wait",
        dict.fromkeys(entries.keys() & waits.keys(), [Target(pid) for pid in behind]),  # noqa: RUF024
        (Clue(ClueKind.NOT_ENTERED, peers_of([behind], peers), collectives),),
        closed=elsewhere,
    )


def recorded_waits(peers: Mapping[int, Peer], waits: Mapping[int, Wait]) -> RankWaits | None:
    """`waits` are those between ranks. None if no recorder has an unfinished collective."""
    logs: defaultdict[str, Logs] = defaultdict(dict)
    for peer in peers.values():
        for record in peer.records:
            logs[record.name][peer.pid] = record.collectives
    found = list(filter(None, (_oldest_unfinished(logs[n], peers, waits) for n in sorted(logs))))
    if not (naming := [result for result in found if result.targets]):
        return next(iter(found), None)
    # Ranks may be stuck in collectives of different process groups.
    is_mismatch = all(result.cause == "collective-mismatch" for result in naming)
    naming.sort(key=lambda result: -len(result.targets))
    targets = {pid: on for result in naming[::-1] for pid, on in result.targets.items()}
    clues = tuple(clue for result in naming[:_MAX_CLUES] for clue in result.clues)
    lists = {id(on): on for result in naming for on in result.targets.values()}
    awaited = {target.pid for on in lists.values() for target in on}
    if is_mismatch and len(naming) > 1 and awaited <= targets.keys():
        return blame_minority([list(r.targets) for r in naming], "collective-mismatch", *clues)
    cause: Cause = "collective-mismatch" if is_mismatch else "collective-wait"
    return RankWaits(cause, targets, clues, closed=is_mismatch)
