"""Where the waiting ends in any graph of waits."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)


def closed_sets(edges: Mapping[Vertex, Iterable[Vertex]]) -> list[list[Vertex]]:
    """The strongly connected sets that no edge leaves, by Tarjan's method without recursion."""
    order: dict[Vertex, int] = {}
    low: dict[Vertex, int] = {}
    finished: set[Vertex] = set()
    leaks: set[Vertex] = set()
    trail: list[Vertex] = []
    path: list[tuple[Vertex, Iterator[Vertex], int]] = []
    found = []

    def enter(vertex: Vertex) -> None:
        order[vertex] = low[vertex] = len(order)
        path.append((vertex, iter(edges.get(vertex, ())), len(trail)))
        trail.append(vertex)

    def relate(vertex: Vertex, target: Vertex) -> None:
        if target in finished:
            leaks.add(vertex)
        else:
            low[vertex] = min(low[vertex], low[target])

    for start in edges:
        if start not in order:
            enter(start)
        while path:
            vertex, targets, position = path[-1]
            for target in targets:
                if target not in order:
                    enter(target)
                    break
                relate(vertex, target)
            else:
                path.pop()
                if low[vertex] == order[vertex]:
                    members, trail[position:] = trail[position:], []
                    finished.update(members)
                    if leaks.isdisjoint(members):
                        found.append(members)
                if path:
                    relate(path[-1][0], vertex)
    return found
