"""Parents and children among a set of processes. It reads nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Generic, Protocol, TypeVar


class TreeMember(Protocol):
    @property
    def pid(self) -> int: ...

    @property
    def start(self) -> int: ...


Process = TypeVar("Process", bound=TreeMember)


class ProcessTree(Generic[Process]):
    """A view of `processes`, by pid. Call `relink` after changing them."""

    def __init__(
        self, processes: Mapping[int, Process], parent_pid: Callable[[Process], int]
    ) -> None:
        self._by_pid, self._parent_pid = processes, parent_pid
        self._children: dict[int, list[Process]] | None = None

    def relink(self) -> None:
        self._children = None

    def parent(self, process: Process) -> Process | None:
        """A process that is younger than its child has only been given the parent's pid."""
        parent = self._by_pid.get(self._parent_pid(process))
        is_older = parent is not None and parent is not process and parent.start <= process.start
        return parent if is_older else None

    def children(self, process: Process) -> list[Process]:
        if self._children is None:
            children: dict[int, list[Process]] = {}
            for child in self._by_pid.values():
                if parent := self.parent(child):
                    children.setdefault(parent.pid, []).append(child)
            self._children = children
        return self._children.get(process.pid, [])

    def ancestors(self, process: Process) -> Iterator[Process]:
        """Nearest first. The walk is bounded, since reused pids can form a circle."""
        current: Process | None = process
        for _ in range(len(self._by_pid)):
            if current is None or (current := self.parent(current)) is None:
                return
            yield current

    def subtree(self, roots: Iterable[Process]) -> list[Process]:
        """`roots` and their descendants, each parent before its children."""
        found: dict[int, Process] = {}
        pending = list(roots)[::-1]
        while pending:
            if (process := pending.pop()).pid not in found:
                found[process.pid] = process
                pending += self.children(process)[::-1]
        return list(found.values())
