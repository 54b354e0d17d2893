"""A stalled rank group's reports, turned into the judge's wait graph and judged by its rules."""

from collections.abc import Iterator
from functools import lru_cache
from typing import cast

from hangwatch.cluster import convert
from hangwatch.cluster.wire import Obstacle, RankState
from hangwatch.explain.decisions import decision_text
from hangwatch.incident.model import Cause, Confidence
from hangwatch.judge import policy
from hangwatch.judge.decision import Reason, spare
from hangwatch.judge.job.ranks import Claim
from hangwatch.judge.waits.joined_graph import JoinedGraph, ReportedRank
from hangwatch.judge.waits.peers import LoopTurns, Peer
from hangwatch_agent.hub.joining import RankGroup
from hangwatch_agent.hub.members import Member

# Thousands of ranks have the same few logs and waits.
_log_from_wire = lru_cache(maxsize=16)(convert.log_from_wire)
_wait_from_wire = lru_cache(maxsize=16)(convert.wait_from_wire)


def _reported(member: Member, rank: int, state: RankState | None) -> ReportedRank:
    part, evidence = member.part, member.evidence
    if state is None or evidence is None:
        return ReportedRank(rank, member.label, part.ranks[rank], None)
    peer = Peer(
        pid=rank,
        claim=Claim(rank, None, part.world_size, port=part.rendezvous.port),
        wait=_wait_from_wire(state.wait),
        site=state.site,
        exited_at=None if state.exited is None else member.evidence_at - state.exited,
        exit_code=state.exit_code,
        records=_log_from_wire(evidence.logs[state.log]),
        callers=state.callers,
        loops=tuple(LoopTurns(*loop) for loop in state.loops),
        gpu_works=state.gpu_works,
    )
    if (obstacle := state.obstacle) is None:
        return ReportedRank(rank, member.label, part.ranks[rank], peer)
    # It may be a newer node's cause, which the incident then has as it came.
    cause = None if obstacle.cause == "no-progress" else cast(Cause, obstacle.cause)
    culprit = next(iter(obstacle.culprits), None)
    processes = (s.process for s in evidence.sketches if culprit and s.process.pid == culprit.pid)
    process = next(processes, None)
    return ReportedRank(rank, member.label, part.ranks[rank], peer, cause, culprit, process)


class GroupVerdict:
    """`members` has each reported rank's node, and `states` what is currently known of it."""

    def __init__(self, group: RankGroup, now: float) -> None:
        self.group, self.missing = group, group.missing()
        self.silent = [member for member in group.members if member.is_silent(now)]
        self.unread = [m for m in group.members if not m.evidence and not m.is_silent(now)]
        self.deadline = next(filter(None, (m.part.deadline for m in group.members)), None)
        members = {rank: member for member in group.members for rank in member.part.ranks}
        self.members = dict(sorted(members.items()))
        heard = filter(None, (m.evidence for m in group.members if not m.is_silent(now)))
        states = {state.rank: state for evidence in heard for state in evidence.ranks}
        self.states = {rank: states[rank] for rank in self.members if rank in states}
        reported = {r: _reported(m, r, self.states.get(r)) for r, m in self.members.items()}
        self.graph = JoinedGraph(reported, self.missing)
        self.cause = self.graph.cause(cast(Cause, self.deadline.cause) if self.deadline else None)

    def obstacle(self, rank: int) -> Obstacle | None:
        return self.states[rank].obstacle if rank in self.states else None

    def _not_understood(self) -> Iterator[tuple[str, str]]:
        """The wait kinds and causes that only a newer node knows, each with that node."""
        for member in self.group.members:
            if (deadline := member.part.deadline) and not convert.is_known_cause(deadline.cause):
                yield deadline.cause, member.label
        for rank, state in self.states.items():
            if state.wait and not convert.is_known_kind(state.wait.kind):
                yield state.wait.kind, self.members[rank].label
            if state.obstacle and not convert.is_known_cause(state.obstacle.cause):
                yield state.obstacle.cause, self.members[rank].label

    @property
    def never_ended(self) -> str | None:
        """Why no policy ends it, in the words that the wire carries."""
        newer = next(self._not_understood(), None)
        return decision_text(spare(Reason.NEW_TO_THE_HUB, newer)) if newer else None

    @property
    def spared(self) -> str | None:
        """Why `--on-stall auto` would leave it, in the words that the wire carries."""
        for rank, state in self.states.items():
            if state.obstacle and (reason := state.obstacle.spared):
                return f"{reason} (rank {rank} on {self.members[rank].label})"
        decision = policy.may_be_slow_work(self.graph)
        return decision_text(decision) if decision else None

    @property
    def confidence(self) -> Confidence:
        graph, may_clear = self.graph, self.spared is not None
        has_gaps = bool(graph.unknown) or not graph.culprits
        is_final = bool(graph.ranks) and (graph.has_closed_group or graph.ends_at_the_dead)
        is_certain = is_final and not (has_gaps or may_clear)
        return policy.rate(
            self.cause, is_certain=is_certain, has_gaps=has_gaps, may_clear=may_clear
        )
