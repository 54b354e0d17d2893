"""Who waits for whom, and where the waiting ends. One node and the hub use this same graph."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from hangwatch.incident.model import Cause
from hangwatch.judge.waits.model import Target, Wait
from hangwatch.judge.waits.peers import RankWaits
from hangwatch.judge.waits.sinks import closed_sets


@dataclass(kw_only=True)
class Waiter:
    """A process, under a `pid` that is unique in its graph.

    `cause` applies if the waiting ends here. `awaited` may be one list that many ranks share, and
    may then include this one.
    """

    pid: int
    wait: Wait | None = None
    cause: Cause | None = None
    awaited: Sequence[Target] = ()
    has_exited: bool = False
    exit_code: int | None = None

    @cached_property
    def targets(self) -> list[Target]:
        return [target for target in self.awaited if target.pid != self.pid]

    @property
    def is_between_ranks(self) -> bool:
        return self.wait is not None and self.wait.is_between_ranks

    @property
    def has_failed(self) -> bool:
        """It has exited, and not with a status that is known to be 0."""
        return self.has_exited and self.exit_code != 0


AnyWaiter = TypeVar("AnyWaiter", bound=Waiter)


def _closed_sets(nodes: Iterable[Waiter]) -> list[list[Target]]:
    """The sets of processes that wait for nobody outside the set.

    Each shared list is one vertex, so that a tie of thousands of ranks stays linear.
    """
    edges: dict[Hashable, Iterable[Hashable]] = {}
    for node in nodes:
        edges[Target(node.pid)] = [id(node.awaited)] if node.awaited else []
        edges[id(node.awaited)] = node.awaited
    sets = ([v for v in members if isinstance(v, Target)] for members in closed_sets(edges))
    return list(filter(None, sets))


class WaitGraph(Generic[AnyWaiter]):
    """`nodes` are the `starts` and all that they wait for, nearest first. `ranks` has one entry
    for each group in which a rank waits for another. `order` sorts the culprits."""

    def __init__(
        self,
        nodes: Mapping[int, AnyWaiter],
        starts: Iterable[int],
        ranks: Sequence[RankWaits],
        order: Callable[[Target], tuple[int, int]],
    ) -> None:
        self.nodes, self.starts, self.ranks = nodes, frozenset(starts), ranks
        closed = _closed_sets(nodes.values())
        cycle = [target for members in closed if len(members) > 1 for target in members]
        # The processes that wait only for each other.
        self.cycle = frozenset(target.pid for target in cycle)
        # The culprits: those that wait for nobody, and those in a cycle.
        self.ends = sorted(self._blamed([m[0] for m in closed if len(m) == 1], cycle), key=order)
        # The `ends` of which anything is known.
        self.end_nodes = self._nodes_of(self.ends)

    @property
    def names_nobody(self) -> bool:
        """Whether some group's ranks all wait alike, with nothing to set one apart."""
        return any(result.names_nobody for result in self.ranks)

    def _blamed(self, sinks: list[Target], cycle: list[Target]) -> list[Target]:
        found = set(sinks)
        stuck = [Target(pid) for pid in self.nodes if Target(pid) in found]
        if self.names_nobody:
            awaited = {target for node in self.nodes.values() for target in node.targets}
            stuck = [target for target in stuck if target in awaited]
        ends = stuck + [target for target in sinks if target.pid not in self.nodes] + cycle
        stopped = [Target(node.pid) for node in self._nodes_of(ends) if node.cause == "stopped"]
        return stopped or ends

    def _nodes_of(self, targets: list[Target]) -> list[AnyWaiter]:
        return [self.nodes[t.pid] for t in targets if t.pid is not None and t.pid in self.nodes]

    def cause(self, deadline: Cause | None) -> Cause:
        """`deadline` is the cause that a passed deadline gives, if nothing is more exact."""
        if any(node.cause == "stopped" for node in self.end_nodes):
            return "stopped"
        if self.ranks and not (deadline and self.ranks[0].names_nobody):
            return self.ranks[0].cause
        if self.cycle:
            return "deadlock"
        # The culprit's own wait comes first, then the waits that lead to it, nearest first.
        nodes = (*self.end_nodes, *reversed(list(self.nodes.values())))
        return next(filter(None, (node.cause for node in nodes)), deadline or "no-progress")

    @property
    def has_closed_group(self) -> bool:
        """Whether some group has no rank left that could end its waits."""
        return any(result.closed for result in self.ranks)

    @property
    def ends_at_the_dead(self) -> bool:
        return all(node.has_exited for node in self.end_nodes)
