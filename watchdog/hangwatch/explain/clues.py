"""What sets some ranks apart from their group, in words."""

from collections.abc import Iterable, Sequence

from hangwatch.judge.waits.peers import Clue, ClueKind, Peer, RankWaits
from hangwatch.observe.inside_model import Collective
from hangwatch.text import number_ranges

_MAX_SIDES = 4
_FIXED = {
    ClueKind.ALL_ON_GPUS: "every rank waits on its GPU, and nothing shows which one is behind",
    ClueKind.ALL_AT_THE_STORE: "every rank waits, so none is left to set the key",
    ClueKind.ALL_IN_ONE_CALL: (
        "every rank is in the same call, so stacks name nobody: sizes, groups or the number of "
        "calls may differ, which hangwatch.torch.enable() would show"
    ),
}


def _label(peers: Sequence[Peer]) -> str:
    numbers = [peer.claim.rank for peer in peers if peer.claim.rank is not None]
    noun, shown = (
        ("rank", numbers) if len(numbers) == len(peers) else ("pid", [p.pid for p in peers])
    )
    return f"{noun}{'s' * (len(peers) > 1)} {number_ranges(shown)}"


def _contrast(clue: Clue, differences: Iterable[str]) -> str:
    pairs = zip(clue.sides[:_MAX_SIDES], differences, strict=False)
    return ", ".join(f"{_label(side)} {difference}" for side, difference in pairs)


def _call(entry: Collective) -> str:
    sizes = ", ".join(str(list(size)) for size in entry.sizes[:3])
    return f"in {entry.operation}({' '.join(filter(None, [sizes, *entry.dtypes[:1]]))})"


def _clue_text(clue: Clue) -> str:
    if clue.kind in _FIXED:
        return _FIXED[clue.kind]
    claims = (side[0].claim for side in clue.sides)
    if clue.kind is ClueKind.DIFFERENT_ADDRESSES:
        told = _contrast(clue, (f"at {claim.address}" for claim in claims))
        return f"they disagree on the address: {told}"
    if clue.kind is ClueKind.DIFFERENT_WORLD_SIZES:
        told = _contrast(clue, (f"with {claim.world_size}" for claim in claims))
        return f"they disagree on the world size: {told}"
    entry = clue.collectives[0]
    if clue.kind is ClueKind.DIFFERENT_COLLECTIVES:
        return f"at collective #{entry.sequence}: {_contrast(clue, map(_call, clue.collectives))}"
    title = f"collective #{entry.sequence} ({entry.operation})"
    if clue.kind is ClueKind.NOT_ENTERED:
        return f"{_label(clue.sides[0])} did not enter {title}"
    if clue.kind is ClueKind.ENTERED_ALIKE:
        return f"the wait is for {title}, which every rank has entered alike, so nobody is named"
    return f"the wait is for {title}"


def clue_texts(results: Iterable[RankWaits]) -> list[str]:
    return ["; in another group, ".join(map(_clue_text, r.clues)) for r in results if r.clues]
