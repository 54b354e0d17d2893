"""Picks the entries that say where each process group stands."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from hangwatch.observe.inside_model import Collective, GroupRecord
from hangwatch.text import shorten

MAX_COLLECTIVES = 48
MAX_GROUPS = 256
MAX_TENSORS = 16
MAX_NAME = 100
_BEFORE_THE_STUCK = _LATEST = 8
_POINT_TO_POINT = ("send", "recv", "recvAnySource")


class Call(NamedTuple):
    """What was called, as in `nccl:all_reduce`, with what, and from which file and line."""

    name: str
    sizes: tuple[tuple[int, ...], ...] = ()
    dtypes: tuple[str, ...] = ()
    site: tuple[str, int | None] | None = None

    @property
    def operation(self) -> str:
        """`send` from `nccl:send 0->1`."""
        return self.name.split(":", 1)[-1].split(" ", 1)[0]


class Group(NamedTuple):
    """A destroyed group's name is given out again, but with another `serial`."""

    name: str
    description: str
    backend: str
    serial: int


class Entry(NamedTuple):
    """`call` is read only when it is needed. Its time is in seconds since the epoch."""

    group: Group
    sequence: int
    created_at: float
    is_retired: bool
    is_completed: bool
    call: Callable[[], Call]


def _collective(entry: Entry, finished: bool) -> Collective:
    call = entry.call()
    return Collective(
        sequence=entry.sequence,
        operation=shorten(call.operation, MAX_NAME),
        sizes=tuple(size[:MAX_TENSORS] for size in call.sizes[:MAX_TENSORS]),
        dtypes=tuple(shorten(dtype, MAX_NAME) for dtype in call.dtypes[:MAX_TENSORS]),
        finished=finished,
        site=None if finished else call.site,
    )


def _window(log: list[Entry]) -> tuple[float | None, tuple[Collective, ...]]:
    """When the oldest unfinished entry was made, and those around it. The CPU runs far ahead."""
    reached = max((entry.sequence for entry in log if entry.is_completed), default=-1)

    def is_finished(entry: Entry) -> bool:
        # NCCL completes in order, retires what has timed out, and does neither for the parts of a
        # coalesced block. gloo only ever retires.
        return entry.sequence <= reached or (entry.is_retired and entry.group.backend != "nccl")

    def first(places: Iterable[int], count: int) -> list[int]:
        collectives = (at for at in places if log[at].call().operation not in _POINT_TO_POINT)
        return list(itertools.islice(collectives, count))

    places = range(len(log))
    if stuck := first((at for at in places if not is_finished(log[at])), 1):
        kept = first(reversed(places[: stuck[0]]), _BEFORE_THE_STUCK)
        kept += first(reversed(places), _LATEST)
        kept += first(places[stuck[0] :], MAX_COLLECTIVES - len(kept))
    else:
        kept = first(reversed(places), MAX_COLLECTIVES)
    window = tuple(_collective(log[at], is_finished(log[at])) for at in sorted({*kept}))
    return log[stuck[0]].created_at if stuck else None, window


def group_records(
    entries: Iterable[Entry], joined: Collection[str], ranks: Mapping[str, tuple[int, ...]]
) -> tuple[GroupRecord, ...]:
    """`entries` are oldest first, and `joined` names the groups that the rank is a member of."""
    logs: defaultdict[Group, list[Entry]] = defaultdict(list)
    for entry in entries:
        logs[entry.group].append(entry)
    by_age = sorted(logs, key=lambda group: group.serial)
    current = {(group.name, group.backend): group for group in by_age if group.name}
    unused = {*joined} - {name for name, _ in current}
    settled = [GroupRecord(name=shorten(n, MAX_NAME), ranks=ranks.get(n, ())) for n in unused]
    stuck: list[tuple[float, GroupRecord]] = []
    for group in list(current.values())[-MAX_GROUPS:]:
        since, collectives = _window(logs[group])
        record = GroupRecord(
            name=shorten(group.name, MAX_NAME),
            ranks=ranks.get(group.name, ()),
            collectives=collectives,
            backend=shorten(group.backend, MAX_NAME),
            description=shorten(group.description, MAX_NAME),
        )
        if since is None:
            settled.append(record)
        else:
            stuck.append((since, record))
    settled.sort(key=lambda record: (record.name, record.backend))
    stuck.sort(key=lambda pair: pair[0])
    return (*settled, *(record for _, record in stuck))[-MAX_GROUPS:]
