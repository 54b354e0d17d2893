"""A process's stacks with the state of each thread and asyncio task, from our own reader."""

import contextlib
import functools
import time
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from hangwatch.cpython import objects
from hangwatch.cpython.code import Code, Op
from hangwatch.cpython.errors import Exhausted
from hangwatch.cpython.heap import Heap, PyFrame, PyTask, PyThread
from hangwatch.cpython.interpreter import find_interpreter
from hangwatch.cpython.model import FrameState, Loop
from hangwatch.cpython.scope import Resolver
from hangwatch.cpython.state import is_in_unknown_code, native_calls, read_states
from hangwatch.libraries.effects import ALARM_SETTERS, effect_of_native, resumes_after_a_stop
from hangwatch.libraries.matching import is_installed, match_callee, roles_of_call
from hangwatch.libraries.rules import CodeRole
from hangwatch.linux import procfs
from hangwatch.linux.memory import Memory
from hangwatch.observe.event_loops import Runner, TaskChooser, may_run_a_loop, runners
from hangwatch.observe.frames import (
    MAX_FRAMES,
    MAX_NAME,
    MAX_NUMBERS,
    MAX_RANK,
    MAX_THREADS,
    Sources,
    ThreadIds,
    gap,
    may_be_a_rank,
    rarest,
)
from hangwatch.observe.glimpses import Glimpser
from hangwatch.observe.model import ProcessSample
from hangwatch.observe.stack_model import (
    Awaited,
    Glimpse,
    Stack,
    StackFrame,
    Task,
    ThreadStack,
    Ties,
)
from hangwatch.observe.ties import TieReader

# Beyond this, a thread has a stack but no state.
MAX_THREAD_STATES = 64
_READS_FOR_A_STATE = 8_000
_READS_FOR_FACTS = 4_000
_MAX_OPAQUE = 4096
_REREADS, _MAX_REREADS, _MAX_REREAD_THREADS = 3, 8, 8
_REREADING_SECONDS = 0.1


@functools.lru_cache(maxsize=4096)
def _rank_names(code: Code, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(
        name
        for name in names
        if may_be_a_rank(code.file, code.name, name, is_argument=name in code.arguments)
    )


def _held_by(loop: Loop) -> object:
    return (
        loop.awaited,
        loop.taken,
        loop.received,
        loop.effects,
        loop.drivers and loop.drivers.digest,
    )


def _values(thread: ThreadStack) -> list[object]:
    """What it holds in its loops, apart from counters."""
    frames = (*thread.frames, *(frame for task in thread.tasks for frame in task.frames))
    states = [frame.state for frame in frames if frame.state and frame.state.loops]
    return [(state.steady, [_held_by(loop) for loop in state.loops]) for state in states]


def _is_a_sidecars(task: PyTask) -> bool:
    codes = [frame.code for frame in task.frames]
    roles = (roles_of_call(code.file, code.name) for code in codes)
    is_installed_code = all(is_installed(code.file) for code in codes)
    return is_installed_code and any(CodeRole.BACKGROUND in each for each in roles)


def _has_run(process: ProcessSample, tid: int | None) -> bool:
    """Since it was sampled."""
    sample = next((thread for thread in process.threads if thread.tid == tid), None)
    schedule = procfs.read(f"/proc/{process.pid}/task/{tid}/schedstat").split()
    return sample is not None and (not sample.blocked or schedule[:1] != [b"%d" % sample.run_ns])


class StateReader:
    """For one process, until it calls exec. Raises `Unreadable`."""

    def __init__(self, pid: int) -> None:
        self._interpreter = find_interpreter(pid)
        self._sources = Sources(pid)
        self._opaque: set[Code] = set()
        self._chooser = TaskChooser()

    def _look(self, process: ProcessSample, only: Collection[int] = ()) -> tuple[Stack, bool]:
        """With whether it is known to be torn."""
        with self._interpreter.open() as heap, Memory(process.pid) as memory:
            look = _Look(
                process, Resolver(heap, self._opaque), memory, self._sources, self._chooser
            )
            return look.stack(only), heap.is_torn

    def glimpse(self, process: ProcessSample) -> Glimpse:
        try:
            with self._interpreter.open() as heap, Memory(process.pid) as memory:
                resolver, ids = Resolver(heap, self._opaque), ThreadIds(process, memory)
                return Glimpser(process, resolver, ids, self._sources).glimpse()
        finally:
            self._sources.forget_files()

    def _settled(self, process: ProcessSample, thread: ThreadStack, until: float) -> ThreadStack:
        """A value that is freed while it is read looks new, but seldom twice in the same way."""
        whole = 0
        for _ in range(_MAX_REREADS):
            if time.thread_time() > until:
                break
            stack, is_torn = self._look(process, only=[thread.tid or 0])
            if not is_torn:
                again, whole = next(iter(stack.threads), thread), whole + 1
                thread, agrees = again, _values(again) == _values(thread)
                if agrees or whole == _REREADS:
                    break
        return thread

    def read(self, process: ProcessSample) -> Stack:
        if len(self._opaque) > _MAX_OPAQUE:
            self._opaque.clear()
        try:
            before = procfs.cpu_ns(process.pid)
            stack, _ = self._look(process)
            if procfs.cpu_ns(process.pid) == before:
                return stack
            moved = [t for t in stack.threads if _values(t) and _has_run(process, t.tid)]
            until = time.thread_time() + _REREADING_SECONDS
            settled = {t.tid: self._settled(process, t, until) for t in moved[:_MAX_REREAD_THREADS]}
            return replace(stack, threads=tuple(settled.get(t.tid, t) for t in stack.threads))
        finally:
            self._sources.forget_files()


class _Look:
    def __init__(
        self,
        process: ProcessSample,
        resolver: Resolver,
        memory: Memory,
        sources: Sources,
        chooser: TaskChooser,
    ) -> None:
        self._chooser = chooser
        self._asleep = {sample.tid for sample in process.threads if sample.blocked}
        self._process, self._resolver, self._memory = process, resolver, memory
        self._heap: Heap = resolver.heap
        self._sources, ids = sources, ThreadIds(process, memory)
        threads = self._heap.threads()
        # A thread that could not be started leaves a state with no frames and its starter's id.
        running = {thread.ident for thread in threads if thread.frames}
        self._threads = [t for t in threads if t.frames or t.ident not in running]
        self._tids = {t.ident: ids.find(t.ident, t.native_id) for t in self._threads}
        self._threads.sort(key=lambda thread: self._tids[thread.ident] != process.pid)
        self._objects: dict[int, int] = {}
        with contextlib.suppress(Exhausted):
            self._objects = self._heap.thread_objects()

    def stack(self, only: Collection[int]) -> Stack:
        if only:
            wanted = (thread for thread in self._threads if self._tids[thread.ident] in only)
            tied = self._tied([(thread, self._thread(thread, True)) for thread in wanted])
            return Stack(pid=self._process.pid, threads=tuple(tied))
        shapes = [tuple((f.code, f.offset) for f in thread.frames) for thread in self._threads]
        with_state = set(rarest(shapes, MAX_THREAD_STATES))
        kept = ((self._threads[at], at in with_state) for at in rarest(shapes))
        threads = tuple(self._tied([(each, self._thread(each, full)) for each, full in kept]))
        cut = {*self._tids.values()} - {thread.tid for thread in threads}
        own = (f.code for t in self._threads for f in t.frames if not is_installed(f.code.file))
        return Stack(
            pid=self._process.pid,
            threads=threads,
            cut=tuple(sorted(filter(None, cut))),
            alarm_files=tuple({c.file: 0 for c in own if not ALARM_SETTERS.isdisjoint(c.names)}),
        )

    def _numbers(self, frame: PyFrame) -> tuple[tuple[str, int], ...]:
        addresses = (
            (name, frame.locals[name]) for name in _rank_names(frame.code, (*frame.locals,))
        )
        whole = ((n, at) for n, at in addresses if at and self._heap.type_name(at) == "int")
        values = ((name, self._heap.number(address)) for name, address in whole)
        return tuple((n, v) for n, v in values if isinstance(v, int) and 0 <= v < MAX_RANK)[
            :MAX_NUMBERS
        ]

    def _states(
        self, frames: Sequence[PyFrame], *, is_task: bool = False
    ) -> Sequence[FrameState | None] | None:
        self._heap.allow(_READS_FOR_A_STATE)
        try:
            return read_states(self._resolver, frames, is_task=is_task) if frames else None
        except Exhausted:
            return None

    def _frames(
        self, frames: Sequence[PyFrame], states: Sequence[FrameState | None] | None
    ) -> list[StackFrame]:
        plain = (self._sources.frame(f.code.qualified_name, f.code.file, f.line) for f in frames)
        if states is None:
            return list(plain)
        return [replace(f, state=s) if s else f for f, s in zip(plain, states, strict=True)]

    def _thread(self, thread: PyThread, with_state: bool) -> ThreadStack:
        states = self._states(thread.frames) if with_state else None
        frames = self._frames(thread.frames, states)
        if self._process.libraries:
            frames = self._sources.with_branches(frames)
        found = ThreadStack(tid=self._tids[thread.ident], name=None, frames=())
        self._heap.allow(_READS_FOR_FACTS)
        with contextlib.suppress(Exhausted):
            found = self._with_facts(found, thread)
            if thread.frames:
                calls = native_calls(self._resolver, thread.frames[0])
                found = self._with_callee(replace(found, calls=calls), thread.frames[0])
            if self._process.libraries:
                found = replace(found, entries=self._heap.entries(thread))
            if states is not None:
                found = replace(
                    found,
                    has_state=True,
                    offset=thread.frames[0].offset,
                    is_moving=self._is_moving(thread),
                    in_unknown_code=is_in_unknown_code(
                        self._resolver, thread.frames[0], found.calls
                    ),
                )
            for at, frame in enumerate(thread.frames if with_state else ()):
                if numbers := self._numbers(frame):
                    frames[at] = replace(frames[at], numbers=numbers)
        if thread.cut:
            frames.insert(MAX_FRAMES // 2, gap(thread.cut))
        return replace(found, frames=tuple(frames))

    def _with_callee(self, found: ThreadStack, frame: PyFrame) -> ThreadStack:
        callee = self._heap.called_by(frame)
        name = callee.name if callee and not callee.code else None
        # `with lock:` and `for line in file:` have no callee.
        is_a_call = frame.code.called_at(frame.offset) is not None
        names = [name] if name else () if is_a_call else found.calls
        # No variable leads to the method of a value that the statement has just made.
        is_missed = name and name not in found.calls and effect_of_native(name)
        return replace(
            found,
            calls=(*found.calls, *names) if is_missed else found.calls,
            callee=name if name and match_callee(name) else None,
            resumes=any(map(resumes_after_a_stop, names)),
            transfer=self._heap.transfer(frame),
        )

    def _is_moving(self, thread: PyThread) -> bool:
        innermost = thread.frames[0]
        statement = self._resolver.flow(innermost.code).statement_at(innermost.offset)
        # `while True: pass` is one jump to itself.
        return (statement is not None and statement.end is Op.JUMP) or self._heap.is_moving(thread)

    def _with_facts(self, found: ThreadStack, thread: PyThread) -> ThreadStack:
        heap, own = self._heap, self._objects.get(thread.ident, 0)
        timeouts = filter(None, (frame.locals.get("timeout") for frame in thread.frames[:4]))
        joined = (
            frame.locals.get("self", 0)
            for frame in thread.frames[:3]
            if frame.code.name == "join" and frame.code.file.endswith("/threading.py")
        )
        target, timeout = next(joined, None), next(timeouts, 0)
        daemon = heap.number(heap.attribute(own, "_daemonic")) if own else None
        return replace(
            found,
            name=heap.text(heap.attribute(own, "_name"), MAX_NAME) if own else None,
            timeout=objects.timedelta_seconds(self._memory, timeout) if timeout else None,
            daemon=None if daemon is None or found.tid == self._process.pid else bool(daemon),
            joins=next(
                (self._tids.get(i) for i, at in self._objects.items() if at == target), None
            ),
        )

    def _tasks(self) -> tuple[dict[int, tuple[Runner, list[PyTask]]], int]:
        """By the identifier of the thread that runs them, and the number of all."""
        heap, found = self._heap, dict[int, tuple[Runner, list[PyTask]]]()
        heap.allow(4 * _READS_FOR_A_STATE)
        try:
            if not may_run_a_loop(heap, self._threads):
                return {}, 0
            loops, count = {task.loop for task in heap.tasks()}, heap.task_count()
            running = runners(heap, self._threads[:MAX_THREAD_STATES], loops)
            roots = [runner.task for runner in running.values()]
            is_asleep = all(self._tids[r.thread.ident] in self._asleep for r in running.values())
            tasks = self._chooser.choose(heap, roots, is_asleep=is_asleep)
        except Exhausted:
            return {}, 0
        for task in tasks:
            runner = running.get(task.loop, Runner(self._threads[0], 0))
            found.setdefault(runner.thread.ident, (runner, []))[1].append(task)
        return found, count

    def _task(self, task: PyTask, runner: Runner, reader: TieReader, wait: Awaited | None) -> Task:
        states = None if _is_a_sidecars(task) else self._states(task.frames, is_task=True)
        is_running = any(f.address == task.frames[-1].address for f in runner.thread.frames)
        return Task(
            id=task.address,
            frames=tuple(self._frames(task.frames, states)),
            ties=Ties() if is_running else reader.ties(task.frames, wait, is_task=True),
            is_root=task.address == runner.task,
            is_running=is_running,
            connection=reader.connection(task),
        )

    def _tied(self, wanted: Sequence[tuple[PyThread, ThreadStack]]) -> Iterator[ThreadStack]:
        """Each with its tasks, and with what ties it and them to the others."""
        reader = TieReader(self._process.pid, self._resolver, self._sources, self._tids)
        by_thread, count = self._tasks()
        asleep = self._asleep
        sleepers = (t for t in self._threads[:MAX_THREADS] if self._tids[t.ident] in asleep)
        waits = {thread.address: reader.wait_of_thread(thread) for thread in sleepers}
        known = {task.address: task for _, own in by_thread.values() for task in own}
        waits |= {address: reader.wait_of_task(task, known) for address, task in known.items()}
        for thread, found in wanted:
            ties = reader.ties(thread.frames, waits.get(thread.address), is_task=False)
            tied = replace(found, ties=ties, has_gil=found.tid in asleep and reader.has_gil(thread))
            if thread.ident in by_thread:
                runner, own = by_thread[thread.ident]
                tasks = tuple(self._task(task, runner, reader, waits[task.address]) for task in own)
                failed = reader.failed_tasks(own)
                tied = replace(
                    tied,
                    tasks=tasks,
                    task_count=count,
                    failed_tasks=failed,
                    has_ready_callbacks=runner.has_ready_callbacks,
                )
            yield tied
