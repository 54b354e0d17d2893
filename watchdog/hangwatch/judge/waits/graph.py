"""The wait-for graph of a unit, and where the waiting ends."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from hangwatch.incident.model import Cause
from hangwatch.judge.catalogue import COMMUNICATION, Kind
from hangwatch.judge.job.groups import Group
from hangwatch.judge.job.ranks import Claim
from hangwatch.judge.job.units import Unit
from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits import threads
from hangwatch.judge.waits.classify import Wait
from hangwatch.judge.waits.process_waits import Link, Linker
from hangwatch.judge.waits.rank_waits import Peer, RankWaits, Target, rank_waits
from hangwatch.judge.waits.sinks import closed_sets


@dataclass
class Waiter:
    """A process, the thread in which its waiting ends, and whom that thread waits for."""

    process: ProcessHistory
    thread: ThreadHistory | None = None
    wait: Wait | None = None
    link: Link = field(default_factory=Link)
    targets: list[Target] = field(default_factory=list)

    @property
    def cause(self) -> Cause | None:
        return self.link.cause


class Graph:
    """`working` are processes known to be at work, whose passing waits mean nothing.

    `focus` is one that has missed its own deadline, whatever its parent happens to wait for.
    """

    def __init__(
        self,
        view: JobView,
        unit: Unit,
        working: Collection[int] = (),
        focus: ProcessHistory | None = None,
    ) -> None:
        self.view, self.unit, self._working, self._focus = view, unit, working, focus
        self._own: dict[int, Waiter] = {}

    def _own_node(self, process: ProcessHistory) -> Waiter:
        if process.pid not in self._own:
            self._own[process.pid] = self._link(process)
        return self._own[process.pid]

    def _link(self, process: ProcessHistory) -> Waiter:
        if not process.alive or process.pid in self._working:
            return Waiter(process, process.main)
        nodes = []
        for thread in threads.deciding_threads(self.view, process):
            wait = self.view.thread_wait(process, thread)
            is_plain = wait is not None and wait.kind not in COMMUNICATION
            link = Linker(self.view, process).link(thread, wait) if wait and is_plain else Link()
            nodes.append(Waiter(process, thread, wait, link, [Target(pid) for pid in link.pids]))
        node = max(nodes, key=_telling, default=Waiter(process))
        if threads.is_exiting(self.view, process) and node.cause in (None, "lock-wait"):
            node.link.cause = "exit-blocked"
        return node

    def peers(self, group: Group) -> list[Peer]:
        return [self._peer(group, process) for process in (*group.ranks, *group.unnumbered)]

    def _peer(self, group: Group, process: ProcessHistory) -> Peer:
        node = self._own_node(process)
        frames = node.thread.frames if node.thread else ()
        site = [frame for frame in frames if frame.user][:1] or frames
        return Peer(
            pid=process.pid,
            claim=group.claims.get(process.pid, Claim(None, None)),
            wait=node.wait,
            site=tuple((frame.file, frame.line) for frame in site),
            exited_at=None if process.alive else process.exited_at,
            exit_code=process.exit.code if process.exit else None,
            records=process.recorder.groups if process.recorder and process.alive else (),
        )

    @cached_property
    def ranks(self) -> list[RankWaits]:
        results = (
            rank_waits(self.peers(group), group.missing, may_be_remote=group.may_span_machines)
            for group in self.unit.groups
        )
        return [result for result in results if result]

    @cached_property
    def starts(self) -> list[ProcessHistory]:
        """Waiting ranks tell more than a parent that waits for all of its children alike."""
        waiting = [
            rank
            for group in self.unit.groups
            for rank in group.live
            if (wait := self._own_node(rank).wait) and wait.kind in COMMUNICATION
        ]
        roots = [self._focus] if self._focus else self.unit.roots
        return waiting or [root for root in roots if not self.view.is_idle(root)] or roots

    def _explore(self, starts: list[ProcessHistory]) -> dict[int, Waiter]:
        between_ranks = {pid: t for result in self.ranks for pid, t in result.targets.items()}
        nodes: dict[int, Waiter] = {}
        pending = [(process, False) for process in starts]
        for process, is_final in pending:
            if process.pid in nodes:
                continue
            own = self._own_node(process)
            is_end = is_final or (
                process.sample.outside
                and process.pid not in self.view.claims
                and not self._leads_back(own)
            )
            targets = [] if is_end else between_ranks.get(process.pid, own.targets)
            targets = [target for target in targets if target.pid != process.pid]
            link = Link() if is_end else own.link
            nodes[process.pid] = Waiter(process, own.thread, own.wait, link, targets)
            known = (self.view.history.processes.get(target.pid or 0) for target in targets)
            pending += [(other, link.final) for other in known if other]
        return nodes

    def _leads_back(self, node: Waiter) -> bool:
        """An outsider is followed only where it waits for the job in turn."""
        inside = {p.pid for p in self.view.history.live() if not p.sample.outside}
        is_exact = node.wait is not None and node.wait.kind in (Kind.CHILD, Kind.FILE_LOCK)
        return is_exact and any(target.pid in inside for target in node.targets)

    @cached_property
    def nodes(self) -> dict[int, Waiter]:
        """Everything that the starts wait for, nearest first."""
        return self._explore(self.starts)

    @cached_property
    def nodes_from_the_top(self) -> dict[int, Waiter]:
        """With the parents that wait for the ranks."""
        launchers = [group.launcher for group in self.unit.groups if group.launcher]
        return self._explore([*self.unit.roots, *launchers, *self.starts]) | self.nodes

    @cached_property
    def cycle(self) -> list[int]:
        """Processes that wait only for each other."""
        closed = closed_sets({Target(pid): node.targets for pid, node in self.nodes.items()})
        return [t.pid for members in closed if len(members) > 1 for t in members if t.pid]

    @cached_property
    def ends(self) -> list[Target]:
        """The culprits: who waits for nobody, or else a cycle."""
        targets = {target for node in self.nodes.values() for target in node.targets}
        unseen = [target for target in targets if target.pid not in self.nodes]
        stuck = [Target(pid) for pid, node in self.nodes.items() if not node.targets]
        if any(result.names_nobody for result in self.ranks):
            stuck = [target for target in stuck if target in targets]
        ends = stuck + unseen + [Target(pid) for pid in self.cycle]
        stopped = [t for t in ends if t.pid in self.nodes and self.nodes[t.pid].cause == "stopped"]
        return sorted(stopped or ends, key=self._order)

    def _order(self, target: Target) -> tuple[int, int]:
        process = self.view.history.processes.get(target.pid or 0)
        rank = self.view.rank(process) if process else target.rank
        return (1 << 30 if rank is None else rank), process.sample.start if process else 0

    @property
    def end_nodes(self) -> list[Waiter]:
        return [self.nodes[target.pid] for target in self.ends if target.pid in self.nodes]


def _telling(node: Waiter) -> tuple[bool, bool, bool, bool]:
    is_communication = node.wait is not None and node.wait.kind in COMMUNICATION
    is_own_code = node.thread is not None and node.thread.user_frame is not None
    return is_communication, bool(node.targets), node.cause is not None, is_own_code
