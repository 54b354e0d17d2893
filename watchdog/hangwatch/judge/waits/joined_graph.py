"""Builds the wait graph of a rank group from what several nodes have reported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hangwatch.incident.model import Cause, Culprit, Process
from hangwatch.judge.waits.graph import Waiter, WaitGraph
from hangwatch.judge.waits.model import Target
from hangwatch.judge.waits.peers import Peer
from hangwatch.judge.waits.rank_waits import rank_waits


@dataclass(frozen=True)
class ReportedRank:
    """A rank with its `pid` on `host`. `peer` is None if nothing current is known of it.

    The rest is for one that waits for no other rank: its node's `cause`, and where the waiting
    ends there, with that `culprit`'s `process`.
    """

    rank: int
    host: str
    pid: int
    peer: Peer | None
    cause: Cause | None = None
    culprit: Culprit | None = None
    process: Process | None = None


class JoinedGraph(WaitGraph[Waiter]):
    """Here each rank's number stands for its pid, since pids repeat across machines.

    `missing` are the ranks that no node has reported, and `unknown` adds those with no news.
    """

    def __init__(self, reported: Mapping[int, ReportedRank], missing: Sequence[int]) -> None:
        self.reported = reported
        self.unknown = [*missing, *(rank for rank, each in reported.items() if not each.peer)]
        peers = [each.peer for each in reported.values() if each.peer]
        result = rank_waits(peers, self.unknown, may_be_remote=True)
        targets = result.targets if result else {}
        shared = {id(on): on for on in targets.values()}
        lists = {key: list(map(self._known, on)) for key, on in shared.items()}
        if result:
            starts = [peer.pid for peer in peers if peer.wait and peer.wait.is_between_ranks]
        else:
            starts = [peer.pid for peer in peers if peer.exited_at is None] or self.unknown
        awaited = (rank_of(target) for on in lists.values() for target in on)
        # A Flight Recorder can show that a rank waits where its stack does not.
        reached = (*starts, *awaited, *targets)
        nodes = {
            rank: self._waiter(reported[rank], lists[id(targets[rank])] if rank in targets else ())
            for rank in dict.fromkeys(reached)
            if rank in reported
        }
        super().__init__(nodes, starts, [result] if result else [], lambda t: (t.pid or 0, 0))

    def _known(self, target: Target) -> Target:
        return Target(target.rank) if target.rank in self.reported else target

    @staticmethod
    def _waiter(each: ReportedRank, awaited: Sequence[Target]) -> Waiter:
        if each.peer is None:
            return Waiter(pid=each.rank)
        return Waiter(
            pid=each.rank,
            wait=each.peer.wait,
            cause=each.cause,
            awaited=awaited,
            has_exited=each.peer.exited_at is not None,
            exit_code=each.peer.exit_code,
        )

    @property
    def culprits(self) -> list[ReportedRank]:
        """Where the waiting ends, without unreported ranks, which may be at work."""
        return [self.reported[node.pid] for node in self.end_nodes]


def rank_of(target: Target) -> int:
    """The rank that a target in a `JoinedGraph` stands for."""
    return (target.rank if target.pid is None else target.pid) or 0
