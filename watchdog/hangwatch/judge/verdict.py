"""A stalled unit: its cause, its culprits, and whether anything could still end its waits."""

import math
from dataclasses import dataclass
from functools import cached_property

from hangwatch.incident.model import Cause
from hangwatch.judge.deadlines import Overdue
from hangwatch.judge.waits.faults import Cycle, LostAtFork
from hangwatch.judge.waits.model import Target
from hangwatch.judge.waits.unit_graph import LocalWaiter, UnitGraph
from hangwatch.libraries.rules import Kind
from hangwatch.linux.model import DriverFault

_SHELLS = ("sh", "bash", "zsh")
# These poll for ever by design, and will not end anybody's wait.
_SUPERVISION = (Kind.LAUNCHER, Kind.WORKERS, Kind.IDLE)

_INEXACT = ("no-progress", "lock-wait")


@dataclass
class Verdict:
    """A unit that has made no progress since `quiet_since`, or that is `overdue`.

    `active_at` is each member's own last progress.
    """

    graph: UnitGraph
    quiet_since: float
    stall_timeout: float
    active_at: dict[int, float]
    overdue: Overdue | None = None

    @property
    def quiet(self) -> float:
        return self.graph.view.now - self.quiet_since

    @property
    def lasted(self) -> float:
        """How long it has been quiet, or else beyond a deadline that is enforced."""
        late = self.graph.view.now - self.overdue.at if self.overdue and self.is_enforced else 0
        return max(self.quiet, late)

    @property
    def is_for_the_whole_job(self) -> bool:
        return self.overdue is not None and self.overdue.kind == "job"

    @property
    def is_early(self) -> bool:
        return self.overdue is None and self.quiet < self.stall_timeout

    @property
    def is_enforced(self) -> bool:
        """Whether a declared deadline has passed, which holds however busy the unit is."""
        return self.overdue is not None and self.overdue.binding

    @cached_property
    def cause(self) -> Cause:
        graph = self.graph
        faults = (node.fault for node in graph.end_nodes)
        if graph.cause(None) in _INEXACT and any(isinstance(f, Cycle | LostAtFork) for f in faults):
            return "deadlock"
        return graph.cause(self.overdue.cause if self.overdue else None)

    @cached_property
    def culprits(self) -> list[Target]:
        graph = self.graph
        if self.cause == "lost-worker" and any(n.cause == "lost-worker" for n in graph.end_nodes):
            return []  # The pool only waits, and its worker's death was not seen.
        if self.spans_machines:
            return [target for target in graph.ends if target.pid is not None]
        return graph.ends

    @property
    def driver_fault(self) -> DriverFault | None:
        """That of the machine, if the unit uses a GPU."""
        uses_one = any("gpu" in member.sample.libraries for member in self.graph.unit.live)
        return self.graph.view.history.driver_fault if uses_one else None

    @property
    def has_own_culprit(self) -> bool:
        return any(node.process in self.graph.unit.members for node in self.graph.end_nodes)

    @property
    def spans_machines(self) -> bool:
        return bool(self.graph.ranks) and any(g.may_span_machines for g in self.graph.unit.groups)

    @cached_property
    def is_certain(self) -> bool:
        """Whether the waits form a closed cycle or end at dead processes, and so cannot end."""
        graph, ends = self.graph, self.graph.end_nodes
        if self.spans_machines or not ends or len(ends) < len(graph.ends):
            return False
        if any(node.cause == "crash-loop" for node in graph.nodes.values()):
            return False  # The next worker may live.
        if len(graph.readings) > 1:
            return False  # Another task may yet end the wait.
        if any(node.wait and node.wait.may_be_slow_work for node in graph.nodes.values()):
            return all(node.has_failed for node in ends)
        if graph.ends_at_the_dead:
            return bool(graph.ranks) or all(node.exit_code for node in ends)
        if graph.ranks and all(node.pid in graph.view.group_of for node in ends):
            if graph.has_closed_group:
                return True
            if all(node.wait and node.wait.kind is Kind.STORE for node in ends):
                return False
        if any(map(self._may_be_served, ends)):
            return False
        return all(node.pid in graph.cycle or node.cause == "deadlock" for node in ends)

    def _may_be_served(self, node: LocalWaiter) -> bool:
        """Any thread of a socket's peer may answer, whatever its main one waits for."""
        names = (*node.wait.reads, *node.wait.writes) if node.wait else ()
        if node.is_between_ranks or not any(name.startswith("socket:") for name in names):
            return False
        peers = filter(None, (self.graph.nodes.get(target.pid or 0) for target in node.awaited))
        return any({*self.graph.view.helpers(peer.process)} - {peer.thread} for peer in peers)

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
                # A thread that has woken since the stall began is in a loop, with no known end.
                has_looped = thread.woke_at > self.quiet_since + 2 and not (
                    wait and wait.is_restless
                )
                limits.append(None if wait is None or has_looped else wait.deadline)
        soonest = min((limit for limit in limits if limit is not None), default=math.inf)
        return soonest if soonest <= self._timeout_at or None not in limits else None

    @property
    def _timeout_at(self) -> float:
        return self.quiet_since + self.stall_timeout

    @property
    def gives_up_in_time(self) -> bool:
        return self.own_deadline is not None and self.own_deadline <= self._timeout_at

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
        return self.is_certain and not (is_restarting or self.gives_up_in_time)
