"""The wait-for graph, laid out from left to right so that the waiting ends on the right."""

import functools
import re
from dataclasses import dataclass, replace

from hangwatch.report.facts import AlikeProcesses, Facts, ending
from hangwatch.text import name_ranks, shorten, some

WIDTH, HEIGHT = 232, 58
_GAP_X, _GAP_Y, _MARGIN, _ARC = 136, 22, 8, 64
_MAX_BOXES = 24
_CHARACTERS = 29

# What one box waits in for another, by their indexes.
Edges = dict[tuple[int, int], list[str]]


@dataclass
class Box:
    label: str
    detail: str
    kind: str
    is_many: bool = False
    x: float = 0
    y: float = 0

    @property
    def lines(self) -> tuple[str, str]:
        return shorten(self.label, _CHARACTERS - 3), shorten(self.detail, _CHARACTERS)


@dataclass(frozen=True)
class Arrow:
    path: str
    label: str
    x: float
    y: float


@dataclass(frozen=True)
class Graph:
    boxes: list[Box]
    arrows: list[Arrow]
    width: float
    height: float
    left_out: int


def wait_graph(facts: Facts) -> Graph | None:
    boxes, edges = _connect(facts)
    if not boxes:
        return None
    left_out = max(len(boxes) - _MAX_BOXES, 0)
    boxes = boxes[:_MAX_BOXES]
    edges = {pair: what for pair, what in edges.items() if max(pair) < _MAX_BOXES}
    columns = _columns(boxes, edges)
    tallest = max(map(len, columns))
    for across, column in enumerate(reversed(columns)):
        for down, index in enumerate(column):
            boxes[index].x = _MARGIN + across * (WIDTH + _GAP_X)
            boxes[index].y = _MARGIN + (down + (tallest - len(column)) / 2) * (HEIGHT + _GAP_Y)
    edges = _without_shortcuts(boxes, edges)
    arrows = [_arrow(boxes[a], boxes[b], some(whats, 1)) for (a, b), whats in edges.items()]
    # Arrows that leave a box side by side share one label.
    labelled = {(arrow.x, arrow.y): arrow for arrow in arrows}
    arrows = [a if labelled[a.x, a.y] is a else replace(a, label="") for a in arrows]
    has_arcs = any(boxes[a].x >= boxes[b].x for a, b in edges)
    return Graph(
        boxes,
        arrows,
        width=len(columns) * (WIDTH + _GAP_X)
        - _GAP_X * (not has_arcs)
        + 2 * _MARGIN
        + _ARC * has_arcs,
        height=tallest * (HEIGHT + _GAP_Y) - _GAP_Y + 2 * _MARGIN + 4,
        left_out=left_out,
    )


def _connect(facts: Facts) -> tuple[list[Box], Edges]:
    """A box for each group of alike processes, and one for all ranks that have no process."""
    awaited = {facts.key(p) for edge in facts.incident.waits if (p := facts.awaited(edge))}
    groups = facts.culprits + facts.waiters
    groups += [g for g in facts.bystanders if any(facts.key(p) in awaited for p in g.members)]
    boxes = [_box(facts, group) for group in groups]
    unborn = {c.rank for c in facts.incident.culprits if c.pid is None and c.rank is not None}
    absent = unborn | {
        edge.on_rank
        for edge in facts.incident.waits
        if edge.on_rank is not None and not facts.awaited(edge)
    }
    if absent:
        detail, kind = ("never started", "culprit") if unborn else ("not seen here", "other")
        boxes.insert(0, Box(name_ranks(absent), detail, f"{kind} absent", len(absent) > 1))
    numbered = list(enumerate(groups, bool(absent)))
    index = {facts.key(p): number for number, group in numbered for p in group.members}
    edges: Edges = {}
    for number, group in numbered:
        for edge in (edge for process in group.members for edge in facts.waits(process)):
            target = facts.awaited(edge)
            to = index.get(facts.key(target)) if target else 0 if edge.on_rank is not None else None
            if to is not None:
                edges.setdefault((number, to), []).append(edge.what)
    if not facts.incident.waits:
        # A file from another tool may name only the culprits, which is where all waiting ends.
        ends = [number for number, box in enumerate(boxes) if "culprit" in box.kind]
        for number, group in numbered:
            if ends and group in facts.waiters:
                boxes[number].kind = "waiter"
                edges |= {(number, end): [""] for end in ends[:_MAX_BOXES]}
    return boxes, edges


def _box(facts: Facts, group: AlikeProcesses) -> Box:
    process = group.shown
    site = facts.site(process)
    if site and process.exit_code is None:
        detail = facts.place(site).rpartition("/")[2]
        if len(detail) > _CHARACTERS:
            # The line number matters more than the function, or the start of the file's name.
            detail = shorten(detail.partition(" in ")[0][::-1], _CHARACTERS)[::-1]
    else:
        detail = ending(process) or process.command
    kind = "culprit" if facts.is_culprit(process) else "waiter" if facts.waits(process) else "other"
    return Box(group.label, detail, kind, is_many=len(group.members) > 1)


def _columns(boxes: list[Box], edges: Edges) -> list[list[int]]:
    """Where the waiting ends, then whoever waits only for those, and so on."""
    targets = [{b for a, b in edges if a == i != b} for i in range(len(boxes))]
    column = [i for i, box in enumerate(boxes) if "culprit" in box.kind or not targets[i]]
    remaining = set(range(len(boxes)))
    columns = []
    while remaining:
        column = column or sorted(remaining)
        columns.append(column)
        remaining -= set(column)
        column = [i for i in sorted(remaining) if not targets[i] & remaining]
        # In a cycle, nobody's targets are all placed.
        column = column or [i for i in sorted(remaining) if targets[i] - remaining]
    return columns


def _without_shortcuts(boxes: list[Box], edges: Edges) -> Edges:
    """Drop arrows that a longer path implies, such as a launcher's to the culprit."""

    @functools.cache
    def beyond(start: int) -> frozenset[int]:
        nearest = [b for a, b in edges if a == start and boxes[b].x > boxes[a].x]
        return frozenset(nearest).union(*map(beyond, nearest))

    return {
        (a, b): whats
        for (a, b), whats in edges.items()
        if not any(b in beyond(between) for between in beyond(a))
    }


def _arrow(source: Box, target: Box, what: str) -> Arrow:
    x1, y1 = source.x + WIDTH + 4 * source.is_many, source.y + HEIGHT / 2
    y2 = target.y + HEIGHT / 2
    label = shorten(re.sub("^(?:c10d::|an? |the )", "", what), 17)
    if label.endswith("…") and " " in label:
        label = label.rpartition(" ")[0] + "…"
    if source.x < target.x:
        x2 = target.x - 2
        middle = (x1 + x2) / 2
        path = f"M{x1},{y1} C{middle},{y1} {middle},{y2} {x2},{y2}"
        return Arrow(path, label, x1 + 8, y1 + (16 if y1 > y2 else -7))
    # Within a column, arrows swing out to the right: downward ones outside, upward ones inside.
    reach, spread = (_ARC * 1.3, 16) if y1 <= y2 else (_ARC * 0.7, 12)
    y1, y2, x2 = y1 - spread, y2 + spread, target.x + WIDTH + 6
    path = f"M{x1},{y1} C{x1 + reach},{y1} {x1 + reach},{y2} {x2},{y2}"
    return Arrow(path, label, x1 + _ARC + 10, y1 + (y2 - y1) / 3 + 4)
