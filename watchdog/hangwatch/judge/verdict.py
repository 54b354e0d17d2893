"""The cause of a stall, how sure it is, and whether it could still clear by itself."""

import math
from dataclasses import dataclass
from functools import cached_property

from hangwatch.config.settings import OnStall
from hangwatch.durations import format_duration
from hangwatch.incident.model import Cause, Confidence
from hangwatch.judge.catalogue import Kind
from hangwatch.judge.deadlines import Overdue
from hangwatch.judge.unknowns import unknowns
from hangwatch.judge.waits.graph import Graph
from hangwatch.judge.waits.rank_waits import Target

LONGEST_INNOCENT_SLEEP = 3600.0
_SHELLS = ("sh", "bash", "zsh")
# These poll for ever by design, and will not end anybody's wait.
_SUPERVISION = (Kind.LAUNCHER, Kind.WORKERS, Kind.IDLE)


@dataclass(frozen=True)
class Decision:
    end: bool
    reason: str


@dataclass
class Verdict:
    """A unit that has made no progress since `quiet_since`, or that is `overdue`.

    `active_at` is each member's own last progress.
    """

    graph: Graph
    quiet_since: float
    stall_timeout: float
    active_at: dict[int, float]
    overdue: Overdue | None = None

    @property
    def quiet(self) -> float:
        return self.graph.view.now - self.quiet_since

    @property
    def is_early(self) -> bool:
        return self.overdue is None and self.quiet < self.stall_timeout

    @cached_property
    def _exact_cause(self) -> Cause | None:
        graph = self.graph
        if any(node.cause == "stopped" for node in graph.end_nodes):
            return "stopped"
        if graph.ranks and not (self.overdue and graph.ranks[0].names_nobody):
            return graph.ranks[0].cause
        if graph.cycle:
            return "deadlock"
        # The culprit's own wait comes first, then the waits that lead to it, nearest first.
        causes = [node.cause for node in (*graph.end_nodes, *reversed(graph.nodes.values()))]
        return next(filter(None, causes), None)

    @property
    def cause(self) -> Cause:
        return self._exact_cause or (self.overdue.cause if self.overdue else "no-progress")

    @cached_property
    def culprits(self) -> list[Target]:
        graph = self.graph
        if self.cause == "lost-worker" and any(n.cause == "lost-worker" for n in graph.end_nodes):
            return []  # The pool only waits, and its worker's death was not seen.
        if self.spans_machines:
            return [target for target in graph.ends if target.pid is not None]
        return graph.ends

    @property
    def has_own_culprit(self) -> bool:
        return any(node.process in self.graph.unit.members for node in self.graph.end_nodes)

    @property
    def spans_machines(self) -> bool:
        return bool(self.graph.ranks) and any(g.may_span_machines for g in self.graph.unit.groups)

    @cached_property
    def is_certain(self) -> bool:
        """Whether the waits form a closed cycle or end at the dead: only a timeout helps."""
        graph, ends = self.graph, self.graph.end_nodes
        if self.spans_machines or not ends or len(ends) < len(graph.ends):
            return False
        if any(node.wait and node.wait.kind is Kind.DEVICE for node in graph.nodes.values()):
            return all(node.process.exit and node.process.exit.code != 0 for node in ends)
        if all(not node.process.alive for node in ends):
            return bool(graph.ranks) or all(n.process.exit and n.process.exit.code for n in ends)
        if graph.ranks and all(node.process.pid in graph.view.group_of for node in ends):
            if any(result.closed for result in graph.ranks):
                return True
            if all(node.wait and node.wait.kind is Kind.STORE for node in ends):
                return False
        return all(node.process.pid in graph.cycle or node.cause == "deadlock" for node in ends)

    @cached_property
    def own_deadline(self) -> float | None:
        """The first time at which some thread of the unit gives up waiting; None if unreadable."""
        view, limits = self.graph.view, list[float | None]()
        involved = {p.pid: p for p in self.graph.unit.live}
        involved |= {pid: node.process for pid, node in self.graph.nodes.items()}
        for process in (p for p in involved.values() if p.alive and not view.is_idle(p)):
            # Shells catch every fatal signal, alarm or not.
            if process.sets_alarm or (
                process.sample.catches_alarm and process.sample.name not in _SHELLS
            ):
                limits.append(None)
            for thread in filter(None, (process.main, *view.helpers(process))):
                wait = view.thread_wait(process, thread)
                if wait and wait.kind in _SUPERVISION:
                    continue
                # One that has gone round its loop since the stall began has changed nothing.
                has_looped = thread.woke_at > self.quiet_since + 2 and not (wait and wait.restless)
                limits.append(None if wait is None or has_looped else wait.deadline)
        soonest = min((limit for limit in limits if limit is not None), default=math.inf)
        return soonest if soonest <= self._timeout_at or None not in limits else None

    @property
    def _timeout_at(self) -> float:
        return self.quiet_since + self.stall_timeout

    @property
    def may_be_declared_early(self) -> bool:
        view = self.graph.view
        # A real launcher notices a failed rank, and stops or restarts the others itself.
        is_restarting = any(
            group.launcher
            and view.is_known_launcher(group.launcher)
            and any(rank.exit and rank.exit.code != 0 for rank in group.ranks)
            for group in self.graph.unit.groups
        )
        if not self.is_certain or is_restarting:
            return False
        return self.own_deadline is None or self.own_deadline > self._timeout_at

    @property
    def _never_end(self) -> str | None:
        if self.spans_machines:
            return "part of the rank group is on another machine, and nothing is known of it"
        if self.overdue and self.overdue.binding:
            return None
        if self.overdue and self.quiet < self.stall_timeout:
            return "it is working, and no heartbeat timeout is set"
        if self.cause == "device-wait" and any(r.names_nobody for r in self.graph.ranks):
            return "every rank waits on its GPU, and no deadline was declared"
        if self.is_early and self.own_deadline is None:
            limit = format_duration(self.stall_timeout)
            return f"a wait may have its own deadline, so it gets the stall timeout of {limit}"
        return None

    @property
    def _may_clear(self) -> str | None:
        graph = self.graph
        if self.overdue and self.overdue.binding:
            return None
        for node in graph.end_nodes:
            if node.process.sample.outside:
                return f"it waits for pid {node.process.pid}, which is outside the job"
            if node.link.beyond:
                return f"it waits for {node.link.beyond}"
            length = node.wait.one_sleep if node.wait else None
            is_awaited = not any(other.link.final for other in graph.nodes.values())
            is_one = node.thread is not None and node.thread.woke_at <= self.quiet_since + 2
            if length and length < LONGEST_INNOCENT_SLEEP and is_one and is_awaited:
                return f"it is in one sleep of {format_duration(length)}"
        if strangers := [t.pid for t in graph.ends if t.pid and t.pid not in graph.nodes]:
            return f"it waits for pid {strangers[0]}, which is outside the job"
        on_gpu = [n.wait for n in graph.nodes.values() if n.wait and n.wait.kind is Kind.DEVICE]
        is_peer_well = all(
            (node.process.exit and node.process.exit.code == 0) or node.process in graph.starts
            for node in graph.end_nodes
        )
        if on_gpu and is_peer_well and not any(wait.row == "nccl-wait" for wait in on_gpu):
            return "a rank may be in one long GPU kernel"
        return next(unknowns(graph, self.quiet_since), None)

    def decide(self, on_stall: OnStall) -> Decision:
        if on_stall == "report":
            return Decision(False, "not ended: --on-stall is report")
        if reason := self._never_end:
            return Decision(False, f"not ended: {reason}")
        if on_stall == "auto" and (reason := self._may_clear):
            return Decision(False, f"not ended: {reason}, so it may clear by itself")
        return Decision(True, f"ending: --on-stall is {on_stall}")

    @property
    def confidence(self) -> Confidence:
        nodes = self.graph.nodes.values()
        if self.is_certain:
            return "certain"
        if not self.culprits or any(node.process.stack_error for node in nodes):
            return "low"
        return "medium" if self.cause == "no-progress" or self._may_clear else "high"
