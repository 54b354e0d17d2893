"""The waits among one process's threads and asyncio tasks."""

import enum
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.stacks import as_frame
from hangwatch.judge.waits import threads
from hangwatch.judge.waits.holders import Strand, awaited_lock, native_holder
from hangwatch.judge.waits.model import Wait
from hangwatch.judge.waits.sinks import closed_sets
from hangwatch.libraries.primitives import LOCKS, SIGNALS
from hangwatch.libraries.rules import CodeRole, Kind
from hangwatch.observe.stack_model import Awaited, FailedTask


class Via(enum.Enum):
    """Why one strand waits for another."""

    LOCK = enum.auto()
    MUTEX = enum.auto()
    GIL = enum.auto()
    END = enum.auto()  # It has joined or awaited the other.
    LOOP = enum.auto()  # An idle event loop, for the tasks that it is run for.
    TURN = enum.auto()  # A task, for the thread that keeps its event loop from running.
    SIGNAL = enum.auto()  # The other can reach the queue, event or future.
    GUESS = enum.auto()  # Nothing says who will end the wait, and the other is likely to.


HELD = (Via.LOCK, Via.MUTEX, Via.GIL)
_NATIVE = {"gil": Via.GIL, "mutex": Via.MUTEX, "join": Via.END}
_UNOWNED = (Kind.EVENT, Kind.QUEUE)


class Edge(NamedTuple):
    """It `needs_one` of its `targets` to go on, or else all."""

    via: Via
    targets: Sequence[Strand] = ()
    needs_one: bool = True


def _never_released(edges: Mapping[Strand, Edge]) -> set[Strand]:
    """Those that are left when all who could go on have done so, and released their waiters."""
    waiters = defaultdict(list)
    for strand, edge in edges.items():
        for target in edge.targets:
            waiters[target].append(strand)
    needed = {
        s: min(len(e.targets), 1) if e.needs_one else len(e.targets) for s, e in edges.items()
    }
    free = [strand for strand, count in needed.items() if not count]
    for strand in free:
        for waiter in waiters[strand]:
            needed[waiter] -= 1
            free += [waiter] * (needed[waiter] == 0)
    return edges.keys() - set(free)


class StrandGraph:
    """Each answer is worked out when it is first asked for."""

    def __init__(self, view: JobView, process: ProcessHistory) -> None:
        self.view, self.process = view, process

    @cached_property
    def of_thread(self) -> dict[ThreadHistory, Strand]:
        return {
            thread: Strand(thread, thread.frames or (thread.native.frames if thread.native else ()))
            for thread in self.process.threads.values()
        }

    @cached_property
    def tasks(self) -> dict[int, Strand]:
        command = self.process.command
        return {
            task.id: Strand(thread, tuple(as_frame(f, command) for f in task.frames), task)
            for thread in self.process.threads.values()
            for task in (thread.stack.seen.tasks if thread.stack else ())
        }

    @property
    def strands(self) -> list[Strand]:
        return [*self.of_thread.values(), *self.tasks.values()]

    @property
    def sees_all(self) -> bool:
        """Whether a holder that was not found does not exist."""
        stacks = [thread.stack for thread in self.process.threads.values() if thread.stack]
        is_cut = any(thread.is_cut for thread in self.process.threads.values())
        is_cut |= any(stack.seen.task_count > len(self.tasks) for stack in stacks)
        return not (is_cut or any(strand.ties.is_partial for strand in self.strands))

    def wait(self, strand: Strand) -> Wait | None:
        """That of its thread."""
        return self.view.thread_wait(self.process, strand.thread)

    def _kind(self, strand: Strand) -> Kind | None:
        return wait.kind if (wait := self.wait(strand)) else None

    def _held_up_by(self, holder: Strand) -> list[Strand]:
        """Those that want a lock of its own. If nobody else is known to end its wait, they may."""
        wanted = ((s, s.awaits if s.task else awaited_lock(s.thread)) for s in self.strands)
        return [
            strand
            for strand, lock in wanted
            if strand is not holder and lock and lock.kind in LOCKS and holder.has(lock)
        ]

    def _holders(self, waiter: Strand, lock: Awaited) -> Edge:
        holders = [strand for strand in self.strands if strand.has(lock)]
        # A permit is often taken in one function and given back in another.
        if not holders and lock.kind == "semaphore" and (others := self._held_up_by(waiter)):
            return Edge(Via.GUESS, others)
        return Edge(Via.LOCK, holders)

    @cached_property
    def _serving(self) -> list[Strand]:
        """The tasks that are busy with a request."""
        return [
            s
            for s in self.tasks.values()
            if s.is_serving and s.user_frame and not s.awaits_its_client
        ]

    def calls_its_own_process(self, strand: Strand) -> bool:
        """Whether it waits on a connection whose other end only this process has."""
        if strand.task:
            names = [strand.awaits.target or ""] if strand.awaits else []
        else:
            wait = self.wait(strand)
            names = [*wait.reads] if wait and wait.kind is Kind.SOCKET else []
        sockets = filter(None, map(self.process.resources.get, names))
        return any(s.connected and s.writers == (self.process.pid,) for s in sockets)

    def _of_task(self, strand: Strand) -> Edge:
        awaited, thread = strand.awaits, strand.thread
        is_running = strand.task is not None and strand.task.is_running
        if is_running or self.holds_up_its_loop(thread):
            return Edge(Via.TURN, [self.of_thread[thread]])
        if awaited is None:
            return Edge(Via.END)
        if awaited.kind in LOCKS:
            return self._holders(strand, awaited)
        if awaited.kind == "tasks":
            known = [self.tasks[task] for task in awaited.tasks if task in self.tasks]
            return Edge(Via.END, known, awaited.needs_one)
        if awaited.kind == "thread" or (awaited.kind == "future" and not awaited.name):
            busy = threads.awaited(self.view, self.process, thread)
            return Edge(Via.GUESS, [self.of_thread[each] for each in busy])
        if self.calls_its_own_process(strand) and not strand.awaits_its_client:
            return Edge(Via.GUESS, self._serving)
        return Edge(Via.SIGNAL, self._users(strand, awaited) if awaited.kind in SIGNALS else ())

    def holds_up_its_loop(self, thread: ThreadHistory) -> bool:
        """Whether it has stayed blocked in a task or a callback."""
        is_inside = CodeRole.CALLS_BACK in thread.roles or any(
            task.is_running for task in (thread.stack.seen.tasks if thread.stack else ())
        )
        return is_inside and thread.sample.blocked is not None and thread.woke_at < self.view.now

    def _users(self, strand: Strand, awaited: Awaited) -> list[Strand]:
        """The tasks that could end the wait. Those that are in the same one cannot."""
        same = (awaited.id, awaited.kind)
        return [
            other
            for other in self.tasks.values()
            if other is not strand and awaited.id in other.ties.uses
            if not (other.awaits and (other.awaits.id, other.awaits.kind) == same)
        ]

    def _of_a_thread(self, strand: Strand) -> Edge:
        thread = strand.thread
        if native := native_holder(self.process, thread):
            return Edge(_NATIVE[native[0]], [self.of_thread[native[1]]] if native[1] else [])
        if lock := awaited_lock(thread):
            return self._holders(strand, lock)
        if thread.stack is None:
            return Edge(Via.GUESS)
        others = [self.of_thread[t] for t in threads.awaited(self.view, self.process, thread)]
        if thread.stack.seen.joins:
            return Edge(Via.END, others)
        if not others and self.calls_its_own_process(strand):
            others = [
                self.of_thread[t] for t in dict.fromkeys(s.thread for s in self.tasks.values())
            ]
        if not others and self._kind(strand) in _UNOWNED:
            others = self._held_up_by(strand)
        return Edge(Via.GUESS, others)

    def _of_loop(self, loop: Strand, edges: Mapping[Strand, Edge]) -> Edge:
        """For its root task. A server's, or one with no root, also runs for its other tasks."""
        own = [task for task in self.tasks.values() if task.thread is loop.thread]
        roots = [each for each in own if each.task and each.task.is_root]
        below, wait = _reached(roots, edges), self.wait(loop)
        sockets = filter(None, map(self.process.resources.get, wait.reads if wait else ()))
        if any(socket.listening for socket in sockets) or not any(t.user_frame for t in below):
            roots += [each for each in own if each.user_frame and each not in below]
        return Edge(Via.LOOP, roots, needs_one=False)

    @cached_property
    def edges(self) -> dict[Strand, Edge]:
        edges = {strand: self._of_a_thread(strand) for strand in self.of_thread.values()}
        edges |= {strand: self._of_task(strand) for strand in self.tasks.values()}
        for thread in {task.thread for task in self.tasks.values()}:
            if self._kind(loop := self.of_thread[thread]) is Kind.EVENT_LOOP:
                edges[loop] = self._of_loop(loop, edges)
        return edges

    def reached(self, thread: ThreadHistory | None) -> list[Strand]:
        """All that it waits for, nearest first."""
        return _reached([self.of_thread[thread]] if thread else [], self.edges)

    def ends(self, thread: ThreadHistory | None) -> list[Strand]:
        return [strand for strand in self.reached(thread) if not self.edges[strand].targets]

    def _round_from(self, start: Strand, members: set[Strand]) -> list[Strand]:
        """The shortest."""
        paths, seen = [[start]], set[Strand]()
        for path in paths:
            for target in self.edges[path[-1]].targets:
                if target is start:
                    return path
                if target in members and target not in seen:
                    seen.add(target)
                    paths.append([*path, target])
        return []

    @cached_property
    def cycles(self) -> list[list[Strand]]:
        """Each waits for the next, and the last for the first, who wants a lock if any does."""
        stuck, found = _never_released(self.edges), list[list[Strand]]()
        onward = {
            s: [t for t in self.edges[s].targets if t in stuck] for s in self.edges if s in stuck
        }
        for members in closed_sets(onward):
            ways = (*HELD, Via.SIGNAL, Via.END, Via.TURN)
            sure = [each for via in ways for each in members[::-1] if self.edges[each].via is via]
            found += filter(None, [self._round_from(sure[0], set(members))] if sure else [])
        return found

    def cycle_below(self, thread: ThreadHistory | None) -> list[Strand]:
        reached = set(self.reached(thread))
        return next((cycle for cycle in self.cycles if cycle[0] in reached), [])

    def failure_below(self, thread: ThreadHistory | None) -> tuple[Strand, FailedTask] | None:
        """A task's wait that a task which has failed could have ended."""
        for strand in self.reached(thread):
            stack, awaited = strand.thread.stack, strand.awaits
            for failed in stack.seen.failed_tasks if stack and strand.task and awaited else ():
                if awaited and awaited.id in failed.uses and not self._has_other_help(strand):
                    return strand, failed
        return None

    def _has_other_help(self, strand: Strand) -> bool:
        """A queue's count of unfinished items stays wrong whoever else is left."""
        if strand.awaits and strand.awaits.kind == "join":
            return False
        waits = (end.awaits for end in _reached(self.edges[strand].targets, self.edges))
        return any(each and each.kind in ("read", "write", "child") for each in waits)


def _reached(starts: Iterable[Strand], edges: Mapping[Strand, Edge]) -> list[Strand]:
    found = list(starts)
    seen = set(found)
    for strand in found:
        onward = [target for target in edges[strand].targets if target not in seen]
        seen.update(onward)
        found += dict.fromkeys(onward)
    return found
