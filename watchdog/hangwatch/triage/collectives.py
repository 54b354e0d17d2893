"""Compares what each rank was doing when a collective timed out or did not match."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from hangwatch.text import name_ranks, some
from hangwatch.triage.lines import LOOK_BACK, line_before, rank_of
from hangwatch.triage.surroundings import Spot

_MAX_RANKS = 1 << 15
_Key = TypeVar("_Key", bound=Hashable)

_WORK = re.compile(r"Work[A-Z]CCL\((?=SeqNum|OpType)(.{0,300}?)Timeout\(")
_FINGERPRINT = re.compile(
    r"Rank (\d{1,6}) is running (?:inconsistent )?collective: +(?:CollectiveFingerPrint\()?"
    r"(.{0,200}?)(?:TensorDeviceTypes|\)|\.|$)"
)
_NUMBER = re.compile(r"Seq(?:uence)?Num(?:ber)?=(\d{1,20})")
_OPERATION = re.compile(r"(?:OpType=|^)([A-Z_]+)\b(?!=)")
_ELEMENTS = re.compile(r"NumelIn=(\d{1,20})")
_SHAPE = re.compile(r"TensorShape=(\[[\d, \[\]]*\])(?:, TensorDtypes=(\w+))?")
_PROGRESS = re.compile(
    r"ast enqueued (?:\w+ )?work: (-?\d{1,20}), last completed (?:\w+ )?work: (-?\d{1,20})"
)
# `[PG 1 Rank 0]`, `[PG 0 (default_pg) Rank 0]` or `[PG ID 2 PG GUID 5(tp) Rank 0]`.
_GROUP = re.compile(r".*\[PG (?:ID \d+ PG GUID )?(\w{1,64})[^\]]{0,100}Rank \d+\]")
_MEMBER = re.compile(r".*[\[ ]Rank (\d{1,6})\]")
_DESYNC = re.compile(
    r"\[([\d, ]+)\] (?:finished collective #\d+, but didn't join|are the lagging ranks)"
)
# Transfers are numbered apart from collectives, and need not be alike on both sides.
_TRANSFER = re.compile(r"(?i)i?send|i?recv|coalesced")
_UNEVEN = re.compile(r"ALLTOALL|^GATHER|^SCATTER")


class Call(NamedTuple):
    """An operation that a rank was in. `member` is the rank's number within the process group."""

    rank: int
    operation: str
    number: int | None = None
    size: str | None = None
    member: int | None = None
    place: str | None = None


class Progress(NamedTuple):
    """The numbers of the last operations that a rank had started and finished in a group."""

    rank: int
    group: str | None
    enqueued: int
    completed: int


class Laggards(NamedTuple):
    """The ranks that torch's own desync report blames."""

    ranks: tuple[int, ...]


class Comparison(NamedTuple):
    """`advice` is None where the ranks agree, and nobody can be named."""

    message: str
    advice: str | None


def calls_in(spot: Spot) -> list[Call]:
    """What a message about a collective says that ranks were doing."""
    said = spot.text[spot.start : spot.start + 4 * LOOK_BACK].partition("\n")[0]
    if "Detected mismatch" in said[:LOOK_BACK]:
        both = _FINGERPRINT.findall(said)[:2]
        return [call for rank, fields in both if (call := _call(int(rank), fields))]
    if work := _WORK.search(said):
        line = line_before(spot.text, spot.start) + said[: work.start()]
        rank, member = rank_of(line), _MEMBER.match(line)
        if rank is None or not (call := _call(rank, work[1])):
            return []
        return [call._replace(member=int(member[1]) if member else None)]
    # gloo does not say, but the traceback does.
    if spot.rank is None or "gloo" not in said[:LOOK_BACK]:
        return []
    names = [f.function for f in spot.frames() if f.file.endswith("distributed_c10d.py")]
    return [Call(spot.rank, names[0], place=spot.place())] if names else []


def _call(rank: int, fields: str) -> Call | None:
    if not (operation := _OPERATION.search(fields)):
        return None
    number, size = _NUMBER.search(fields), None
    if elements := _ELEMENTS.search(fields):
        size = f"{int(elements[1]):,} element{'s' * (elements[1] != '1')}"
    elif shape := _SHAPE.search(fields):
        size = f"{shape[2] or 'shape'} {shape[1]}"
    return Call(rank, operation[1], int(number[1]) if number else None, size)


def read_progress(text: str, match: re.Match[str]) -> Progress | None:
    found = _PROGRESS.match(text, match.start())
    line = line_before(text, match.start())
    if not found or (rank := rank_of(line)) is None:
        return None
    # Some versions print "none yet" as an unsigned -1.
    enqueued, completed = (n if n < 1 << 63 else -1 for n in map(int, found.groups()))
    group = _GROUP.match(line)
    return Progress(rank, group[1] if group else None, enqueued, completed)


def read_laggards(text: str, match: re.Match[str]) -> Laggards | None:
    found = _DESYNC.search(text, match.start(), match.start() + 4 * LOOK_BACK)
    return Laggards(tuple(map(int, re.findall(r"\d{1,6}", found[1])))) if found else None


@dataclass
class Standings:
    """Where the ranks stood at one failure. Only a rank's first call counts: the rest queued up."""

    calls: dict[int, Call] = field(default_factory=dict)
    progress: dict[tuple[int, str | None], Progress] = field(default_factory=dict)
    laggards: tuple[int, ...] = ()

    def add(self, fact: Call | Progress | Laggards) -> None:
        if isinstance(fact, Laggards):
            self.laggards = self.laggards or fact.ranks
        elif len(self.calls) + len(self.progress) >= 3 * _MAX_RANKS:
            return
        elif isinstance(fact, Call):
            self.calls.setdefault(fact.rank, fact)
        else:
            self.progress.setdefault((fact.rank, fact.group), fact)

    def ranks(self) -> set[int]:
        return {*self.calls, *(rank for rank, _ in self.progress)}

    def join(self, other: "Standings") -> None:
        """Takes in another node's part of this failure. The same ranks again are another run."""
        mine = self.calls, {rank for rank, _ in self.progress}
        if not any(rank in ranks for rank in other.ranks() for ranks in mine):
            self.laggards = self.laggards or other.laggards
            for call in other.calls.values():
                self.add(call)
            for progress in other.progress.values():
                self.add(progress)

    def compare(self, verb: str) -> Comparison | None:
        """None if the log's own message says all that is known."""
        calls = sorted(self.calls.values())
        if self.laggards and calls:
            return _never_came(self.laggards, "by torch's desync report", calls, verb)
        groups = self._by_group(calls)
        for group, members in groups.items():
            others = [p for p in self.progress.values() if p.group == group]
            if found := _compare_group(members, others, verb):
                return found
        if len(_alike(calls, _identity)) > 1:
            return Comparison(
                f"ranks {verb} different operations or process groups: {_listed(calls)}",
                "Their numbers cannot be compared. Check that all ranks use their groups, sends "
                "and receives in the same order.",
            )
        return self._silent_ranks(calls, verb) if len(groups) == 1 else None

    def _by_group(self, calls: list[Call]) -> dict[str | None, list[Call]]:
        """A call is in the group that has its number unfinished."""
        groups = {
            p.rank: p.group
            for p in self.progress.values()
            if (call := self.calls.get(p.rank)) and p.completed < (call.number or 0) <= p.enqueued
        }
        # A rank may die, or the log end, before it names its group.
        known = set(groups.values())
        usual = known.pop() if len(known) == 1 else None
        return _alike(calls, lambda call: groups.get(call.rank, usual))

    def _silent_ranks(self, calls: list[Call], verb: str) -> Comparison | None:
        """Ranks are numbered without gaps, so one that is missing here did not report."""
        if not calls or any(call.member != call.rank for call in calls):
            return None
        silent = set(range(min(calls[-1].rank, _MAX_RANKS))) - self.ranks()
        # Where most are missing, this is more likely the log of one node.
        if not 0 < len(silent) <= len(calls):
            return None
        return Comparison(
            f"{name_ranks(call.rank for call in calls)} {verb} {_named(calls[0])}; "
            f"{name_ranks(silent)} reported no timeout",
            f"If this log is whole, that can mean that {name_ranks(silent)} never got there: see "
            f"what {'it' if len(silent) == 1 else 'they'} did last.",
        )


def _compare_group(calls: list[Call], progress: list[Progress], verb: str) -> Comparison | None:
    """Blames, in this order, ranks that never enqueued the call, ranks with a lower sequence
    number, and the minority that has another operation or size."""
    members = [call.member for call in calls if call.member is not None]
    if len(set(members)) < len(members):
        return None  # several groups that the log does not tell apart
    if any(_TRANSFER.fullmatch(call.operation) for call in calls):
        return None
    first = min(call.number or 0 for call in calls)
    waiting = {call.rank for call in calls}
    if any(p.rank in waiting and p.completed < first <= p.enqueued for p in progress) and (
        late := [p for p in progress if p.enqueued < first and p.rank not in waiting]
    ):
        last = max(p.enqueued for p in late)
        how = f"last enqueued #{last}" if last > 0 else "nothing enqueued"
        return _never_came([p.rank for p in late], how, calls, verb)
    earliest = [call for call in calls if (call.number or 0) == first]
    if len(earliest) < len(calls) and len(_alike(earliest, _identity)) == 1:
        behind = name_ranks(call.rank for call in earliest)
        return Comparison(
            f"{behind} {'is' if len(earliest) == 1 else 'are'} behind: {_listed(calls)}",
            "The ranks did not make the same calls. Look for a collective that only some of them "
            "reach, or for uneven numbers of batches.",
        )
    if len(sets := _alike(earliest, lambda call: call.operation)) > 1:
        return Comparison(
            f"ranks {verb} different operations{_odd_ones(sets.values())}: {_listed(calls)}",
            "Every rank must call the same collectives in the same order. Look for one under a "
            "condition, such as saving, logging or evaluating on one rank only.",
        )
    if len(sizes := _alike(earliest, _identity)) > 1:
        return Comparison(
            f"ranks {verb} {earliest[0].operation} with different tensors"
            f"{_odd_ones(sizes.values())}: {_listed(calls)}",
            "Every rank must pass the same shape and type. Pad uneven tensors, or look for a call "
            "or a parameter that only some ranks use.",
        )
    return None


def _never_came(ranks: Iterable[int], how: str, calls: list[Call], verb: str) -> Comparison:
    late = set(ranks)
    return Comparison(
        f"{name_ranks(late)} {'is' if len(late) == 1 else 'are'} behind ({how}), and never joined "
        f"what the others {verb}: {_listed(calls)}",
        f"See what {name_ranks(late)} did last: stuck or slow outside a collective, or on a branch "
        "that skips this one.",
    )


def _identity(call: Call) -> tuple[str, int | None, str | None]:
    may_differ = _UNEVEN.search(call.operation) or _TRANSFER.fullmatch(call.operation)
    return call.operation, call.number, None if may_differ else call.size


def _alike(calls: list[Call], key: Callable[[Call], _Key]) -> dict[_Key, list[Call]]:
    sets = defaultdict(list)
    for call in calls:
        sets[key(call)].append(call)
    return sets


def _odd_ones(sets: Iterable[list[Call]]) -> str:
    """Names the minority, unless there is a tie."""
    *fewer, most = sorted(sets, key=len)
    if len(fewer[-1]) == len(most):
        return ""
    odd = [call.rank for calls in fewer for call in calls]
    return f", and {name_ranks(odd)} differ{'s' * (len(odd) == 1)}"


def _named(call: Call) -> str:
    number = "" if call.number is None else f" #{call.number}"
    detail = call.size or call.place
    return f"{call.operation}{number}{f' ({detail})' if detail else ''}"


def _listed(calls: list[Call]) -> str:
    sets = sorted(_alike(calls, _identity).values(), key=lambda s: (s[0].number or 0, len(s)))
    return some((f"{name_ranks(c.rank for c in s)} in {_named(s[0])}" for s in sets), 4, "; ")
