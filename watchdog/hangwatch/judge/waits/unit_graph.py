"""Builds the wait graph of one unit from its processes."""

import signal
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from hangwatch.incident.model import Frame
from hangwatch.judge.job.groups import Group
from hangwatch.judge.job.ranks import Claim
from hangwatch.judge.job.units import Unit
from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits import threads
from hangwatch.judge.waits.faults import Fault, find_fault
from hangwatch.judge.waits.graph import Waiter, WaitGraph
from hangwatch.judge.waits.links import Link, Waiting
from hangwatch.judge.waits.model import Target, Wait
from hangwatch.judge.waits.peers import LoopTurns, Peer
from hangwatch.judge.waits.rank_waits import rank_waits
from hangwatch.judge.waits.resolvers import resolve
from hangwatch.judge.waits.resolvers.children import crash_link
from hangwatch.judge.waits.strands import StrandGraph
from hangwatch.judge.waits.suspects import is_a_librarys_own_wait, suspects
from hangwatch.libraries.rules import Kind

_MAX_CALLERS = 16
_GPU_IDLE_SECONDS = 5.0


@dataclass(kw_only=True)
class LocalWaiter(Waiter):
    """`thread` is where the waiting ends inside the process, and `wait` is that thread's."""

    process: ProcessHistory
    thread: ThreadHistory | None
    link: Link
    strands: StrandGraph

    @cached_property
    def fault(self) -> Fault | None:
        """It explains the stall, and has no part in deciding whether there is one."""
        is_its_own = self.thread is not None and not (self.targets or self.is_between_ranks)
        return find_fault(self.strands, self.thread) if is_its_own else None

    @property
    def awaits_anyone(self) -> bool:
        """Whether it only listens, with nothing of the user's under way."""
        is_serving = self.link.task is not None and self.link.task.user_frame is not None
        return self.link.anyone and not (self.awaited or self.cause or is_serving)

    @property
    def frame(self) -> Frame | None:
        """The user's innermost line in the task or thread that waits, or else in the main one."""
        own = (thread.own_frame for thread in (self.thread, self.process.main) if thread)
        of_task = self.link.task.user_frame if self.link.task else None
        return of_task or next(filter(None, own), None)


def _waiter(
    strands: StrandGraph, thread: ThreadHistory | None, wait: Wait | None, link: Link
) -> LocalWaiter:
    process = strands.process
    return LocalWaiter(
        strands=strands,
        pid=process.pid,
        wait=wait,
        cause=link.cause,
        awaited=[Target(pid) for pid in link.pids],
        has_exited=not process.alive,
        exit_code=process.exit.code if process.exit else None,
        process=process,
        thread=thread,
        link=link,
    )


def _loops(thread: ThreadHistory) -> list[LoopTurns]:
    return [
        LoopTurns(f"{level.function}:{loop.start}", loop.turns)
        for level in (thread.stack.levels if thread.stack else ())
        if level.user and level.state
        for loop in level.state.loops
    ]


def _significance(node: LocalWaiter) -> tuple[bool, bool, bool, bool]:
    is_own_code = node.thread is not None and node.thread.user_frame is not None
    return node.is_between_ranks, bool(node.awaited), node.cause is not None, is_own_code


class UnitGraph(WaitGraph[LocalWaiter]):
    """`working` are processes known to be at work, whose passing waits mean nothing.

    `focus` is one that has missed its own deadline, whatever its parent happens to wait for.
    """

    def __init__(
        self,
        view: JobView,
        unit: Unit,
        working: Collection[int] = (),
        focus: ProcessHistory | None = None,
        *,
        narrows: bool = True,
    ) -> None:
        self.view, self.unit, self._working = view, unit, working
        self._focus, self._narrows = focus, narrows
        self._own: dict[int, LocalWaiter] = {}
        results = (
            rank_waits(self.peers(group), group.missing, may_be_remote=group.may_span_machines)
            for group in unit.groups
        )
        ranks = [result for result in results if result]
        self._between_ranks = {pid: on for result in ranks for pid, on in result.targets.items()}
        self.start_processes = self._find_starts([focus] if focus else unit.roots)
        starts = (process.pid for process in self.start_processes)
        super().__init__(self._explore(self.start_processes), starts, ranks, self._order)

    @cached_property
    def readings(self) -> list["UnitGraph"]:
        """Itself and, if tasks or guesses have narrowed it, the graph that ignores them. A timer or
        anybody else may yet end such a wait, so progress and doubt go by both."""
        if not (self._omits_an_end or any(node.link.whole for node in self.nodes.values())):
            return [self]
        arguments = (self.view, self.unit, self._working, self._focus)
        return [self, UnitGraph(*arguments, narrows=False)]

    def _blamed(self, sinks: list[Target], cycle: list[Target]) -> list[Target]:
        """An idle server beside a process that is stuck is taken to be waiting for that one."""
        ends = super()._blamed(sinks, cycle)
        idle = {node.pid for node in self._nodes_of(ends) if node.awaits_anyone}
        stuck = [target for target in ends if target.pid not in idle]
        self._omits_an_end = self._narrows and bool(idle and stuck)
        return stuck if self._omits_an_end else ends

    def _own_waiter(self, process: ProcessHistory) -> LocalWaiter:
        """The process's own wait, before its group or the path to it is considered."""
        if process.pid not in self._own:
            self._own[process.pid] = self._resolve(process)
        return self._own[process.pid]

    def _resolve(self, process: ProcessHistory) -> LocalWaiter:
        if not process.alive or process.pid in self._working:
            return _waiter(StrandGraph(self.view, process), process.main, None, Link())
        node = self._of_threads(process, process.main)
        if crashes := crash_link(self.view, process, node.link):
            return _waiter(node.strands, node.thread, node.wait, crashes)
        if threads.is_exiting(self.view, process) and node.cause in (None, "lock-wait"):
            return replace(node, cause="exit-blocked")
        if suspect := self._suspect(node):
            return replace(suspect, link=replace(suspect.link, whole=node.link))
        if not (node.cause or node.is_between_ranks) and threads.waits_for_a_holder(
            self.view, process
        ):
            return replace(node, cause="lock-wait")
        return node

    def _suspect(self, node: LocalWaiter) -> LocalWaiter | None:
        """The thread that most likely holds up a wait which names nobody."""
        thread, wait, link = node.thread, node.wait, node.link
        if not (self._narrows and thread and wait and is_a_librarys_own_wait(thread, wait)):
            return None
        if link.beyond or (link.task and link.task.user_frame):
            return None
        has_a_cause = link.cause is not None and wait.kind is not Kind.LOCK
        if (link.pids or has_a_cause) and not self._blames_dismissed_workers(link):
            return None
        likely = suspects(self.view, node.process)
        if thread in likely or node.fault:
            return None
        found = (self._of_threads(node.process, each) for each in likely)
        return max(found, key=_significance, default=None)

    def _blames_dismissed_workers(self, link: Link) -> bool:
        """For want of a busy one, a pool's wait is put down to the last that ended in any way."""
        dead = (self.view.history.processes[pid].exit for pid in link.pids)
        are_dismissed = (each and each.code in (0, -signal.SIGTERM) for each in dead)
        return link.cause == "lost-worker" and all(are_dismissed)

    def _of_threads(self, process: ProcessHistory, first: ThreadHistory | None) -> LocalWaiter:
        """The most telling of the threads at which the waiting of `first` ends."""
        nodes = []
        for thread in threads.deciding_threads(self.view, process, first):
            wait, link = self.view.thread_wait(process, thread), Link()
            strands = StrandGraph(self.view, process)
            if wait and not wait.is_between_ranks:
                waiting = Waiting(self.view, process, thread, wait)
                link, strands = resolve(waiting), waiting.strands
                # A fault that is proved within the process says more than a guess at another.
                is_a_guess = link.whole and link.pids and not link.task
                if not self._narrows or (is_a_guess and find_fault(strands, thread)):
                    link = link.plain
            elif wait and wait.kind is Kind.DEVICE:
                link = Link(cause="device-wait")
            nodes.append(_waiter(strands, thread, wait, link))
        return max(
            nodes,
            key=_significance,
            default=_waiter(StrandGraph(self.view, process), None, None, Link()),
        )

    def peers(self, group: Group) -> list[Peer]:
        return [self._peer(group, process) for process in (*group.ranks, *group.unnumbered)]

    def _peer(self, group: Group, process: ProcessHistory) -> Peer:
        node = self._own_waiter(process)
        # A thread that works for the main one, as in backward, goes on from where that stands.
        chain = [t for t in dict.fromkeys((node.thread, process.main)) if t and t.stack]
        frames = [frame for thread in chain for frame in thread.frames]
        own = [frame for frame in frames if frame.user][:_MAX_CALLERS]
        site = own[:1] or (node.thread.frames if node.thread else ())
        return Peer(
            pid=process.pid,
            claim=group.claims.get(process.pid, Claim(None, None)),
            wait=node.wait,
            site=tuple((frame.file, frame.line) for frame in site),
            exited_at=None if process.alive else process.exited_at,
            exit_code=node.exit_code,
            records=process.recorder.groups if process.recorder and process.alive else (),
            callers=tuple((frame.function, frame.line) for frame in own[1:]),
            loops=tuple(loop for thread in chain[::-1] for loop in _loops(thread))[:_MAX_CALLERS],
            gpu_works=self.view.now - process.gpu_busy_at < _GPU_IDLE_SECONDS,
        )

    def _find_starts(self, roots: list[ProcessHistory]) -> list[ProcessHistory]:
        """The waiting ranks, or else the roots. A parent waits for all its ranks alike."""
        ranks = (rank for group in self.unit.groups for rank in group.live)
        waiting = [rank for rank in ranks if self._own_waiter(rank).is_between_ranks]
        return waiting or [root for root in roots if not self.view.is_idle(root)] or roots

    def _explore(self, starts: list[ProcessHistory]) -> dict[int, LocalWaiter]:
        nodes: dict[int, LocalWaiter] = {}
        pending = [(process, False) for process in starts]
        for process, is_final in pending:
            if process.pid in nodes:
                continue
            own = self._own_waiter(process)
            is_stranger = process.sample.outside and process.pid not in self.view.claims
            if is_final or (is_stranger and not self._leads_back(own)):
                node = _waiter(own.strands, own.thread, own.wait, Link())
            else:
                node = replace(own, awaited=self._between_ranks.get(process.pid, own.awaited))
            nodes[process.pid] = node
            known = (self.view.history.processes.get(target.pid or 0) for target in node.targets)
            pending += [(other, node.link.final) for other in known if other]
        return nodes

    def _leads_back(self, node: LocalWaiter) -> bool:
        """Whether an outsider waits for the job in turn. Only then is its wait followed."""
        inside = {p.pid for p in self.view.history.live() if not p.sample.outside}
        is_exact = node.wait is not None and node.wait.kind in (Kind.CHILD, Kind.FILE_LOCK)
        return is_exact and any(target.pid in inside for target in node.awaited)

    def _order(self, target: Target) -> tuple[int, int]:
        process = self.view.history.processes.get(target.pid or 0)
        rank = self.view.rank(process) if process else target.rank
        return (1 << 30 if rank is None else rank), process.start if process else 0

    @cached_property
    def nodes_from_the_top(self) -> dict[int, LocalWaiter]:
        """`nodes`, with the parents that wait for the ranks."""
        launchers = [group.launcher for group in self.unit.groups if group.launcher]
        return {
            **self._explore([*self.unit.roots, *launchers, *self.start_processes]),
            **self.nodes,
        }
