"""What the judge remembers of a job: every process, dead ones too, and when each last did what.

Times are on the job's clock, which stands still while the job or hangwatch is suspended.
"""

from operator import attrgetter

from hangwatch.judge.progress.activity import BULK_BYTES, Activity
from hangwatch.judge.progress.step import Step
from hangwatch.judge.records import (
    MAX_REMEMBERED_PLACES,
    NEVER,
    ProcessHistory,
    Stay,
    ThreadHistory,
    alike_key,
    is_housekeeping,
)
from hangwatch.judge.stacks import PythonStack, read_threads, sets_alarm
from hangwatch.libraries.matching import match_native, match_python
from hangwatch.observe.model import (
    Look,
    ProcessSample,
    Snapshot,
    Stack,
    Trace,
)
from hangwatch.observe.tree import ProcessTree

MAX_REMEMBERED_EXITS = 256
_DISTINCT_DEEDS = 3
_WAKEUP_BYTES = 32


class History(ProcessTree[ProcessHistory]):
    def __init__(self, longest_step: float, longest_gap: float) -> None:
        """No step of the clock is longer than `longest_step`. Two looks more than `longest_gap`
        apart do not show that a thread stayed in one place."""
        self.now = 0.0
        self.root = 0
        self.stdin: str | None = None
        self.suspended = False
        self.processes: dict[int, ProcessHistory] = {}
        self.job_ancestors: tuple[int, ...] = ()
        self.outside_ranks: set[int] = set()
        self.strays: tuple[int, ...] = ()
        super().__init__(self.processes, attrgetter("sample.parent"))
        self._longest_step, self._longest_gap = longest_step, longest_gap
        self._sampled_at: float | None = None

    def clock_at(self, time: float) -> float:
        """The job's clock at a monotonic time after the last snapshot."""
        return self.now + min(time - (self._sampled_at or time), self._longest_step)

    def live(self) -> list[ProcessHistory]:
        return [process for process in self.processes.values() if process.alive]

    def add_snapshot(self, snapshot: Snapshot) -> None:
        is_first = self._sampled_at is None
        seconds = max(snapshot.time - (self._sampled_at or snapshot.time), 1e-3)
        self._sampled_at, self.root, self.stdin = snapshot.time, snapshot.root, snapshot.stdin
        samples = {sample.pid: sample for sample in snapshot.processes}
        root = samples.get(snapshot.root)
        self.suspended = root is not None and _is_suspended(root, len(samples))
        before = self.now
        self.now += 1e-6 if self.suspended else min(seconds, self._longest_step)
        self._record_exits(snapshot, samples)
        step = Step(self.processes.values(), snapshot, before, self.now, seconds, self._longest_gap)
        for sample in sorted(samples.values(), key=lambda sample: (sample.start, sample.pid)):
            known = self.processes.get(sample.pid)
            if known is None or known.sample.start != sample.start:
                self.processes.pop(sample.pid, None)
                known = self.processes[sample.pid] = ProcessHistory(sample, self.now)
                step.begin(
                    known, self.parent(known), is_newborn=not is_first and not sample.outside
                )
            else:
                step.advance(known, sample)
        self.relink()

    def _record_exits(self, snapshot: Snapshot, samples: dict[int, ProcessSample]) -> None:
        for ended in snapshot.exits:
            if (process := self.processes.get(ended.pid)) and process.alive:
                process.exit, process.exited_at, process.threads = ended, self.now, {}
        for process in self.live():
            if process.pid not in samples:
                del self.processes[process.pid]
        dead = [p for p in self.processes.values() if not p.alive]
        if len(dead) > MAX_REMEMBERED_EXITS:
            needed = {a.pid for process in self.live() for a in self.ancestors(process)}
            # Compilers and the like go first: a dead rank is a Python process.
            dead.sort(key=lambda p: (p.joined_group, p.sample.python, p.exited_at))
            for process in dead[: len(dead) - MAX_REMEMBERED_EXITS * 3 // 4]:
                if process.pid not in needed:
                    del self.processes[process.pid]

    def add_look(self, look: Look) -> None:
        request, live = look.request, {process.pid: process for process in self.live()}
        self.job_ancestors = look.job_ancestors
        self.strays = look.strays if request.survey else self.strays
        self.outside_ranks = (self.outside_ranks & live.keys()) | set(look.outside_ranks)
        for stack in sorted(look.stacks, key=lambda stack: stack.native):
            if stack.pid in live:
                (self._add_native if stack.native else self._add_stack)(live[stack.pid], stack)
        for pid in live.keys() & request.stacks:
            live[pid].looked_at = self.now
        for pid in live.keys() & request.native:
            live[pid].native_at = self.now
            for thread in live[pid].threads.values():
                thread.disturbed = True
        for trace in look.traces:
            if trace.pid in live and (traced := live[trace.pid].threads.get(trace.tid)):
                self._add_trace(live[trace.pid], traced, trace)
        for pid in live.keys() & request.survey:
            live[pid].surveyed_at = self.now
            live[pid].resources = {r.name: r for r in look.resources if r.pid == pid}
            live[pid].recorder = next((r for r in look.recorders if r.pid == pid), None)

    def _add_trace(self, process: ProcessHistory, thread: ThreadHistory, trace: Trace) -> None:
        """Count a loop's new changes and requests as work, which the counters miss."""

        def is_new(deeds: tuple[int, ...]) -> bool:
            if thread.traces:
                return not thread.deeds.issuperset(deeds)
            return len(set(deeds)) == len(deeds) >= _DISTINCT_DEEDS

        if is_new(trace.changed):
            process.milestone = self.now
        is_stream = trace.socket_bytes > (BULK_BYTES if trace.sent else _WAKEUP_BYTES)
        if is_stream or is_new(trace.sent):
            thread.last[Activity.MOVED_ON] = self.now
        if len(thread.deeds) > MAX_REMEMBERED_PLACES:
            thread.deeds.clear()
        thread.deeds.update(trace.changed, trace.sent)
        thread.traces = [*thread.traces[-1:], trace]
        self._add_visits(thread, set(trace.visited))
        thread.traced_at, thread.disturbed = self.now, True

    def _add_visits(self, thread: ThreadHistory, paths: set[int]) -> None:
        """Count new paths as work: a scan keeps reaching them, and a polling loop does not."""
        if thread.visited and not paths <= thread.visited:
            # A loop's first trace shows only that the thread has moved since its last one.
            at = self.now if len(thread.traces) > 1 else thread.traced_at
            thread.last[Activity.MOVED_ON] = max(at, thread.last.get(Activity.MOVED_ON, NEVER))
        if len(thread.visited) > MAX_REMEMBERED_PLACES:
            thread.visited.clear()
        thread.visited |= paths

    def _add_stack(self, process: ProcessHistory, stack: Stack) -> None:
        if stack.error and process.main and process.main.stack and not process.has_moved:
            return
        process.stack_error, process.sets_alarm = stack.error, sets_alarm(stack, process.command)
        stacks = dict(read_threads(stack, process.command))
        cut = set(stack.cut)
        for tid, thread in process.threads.items():
            thread.is_cut = tid in cut
            is_continuous = self.now - process.looked_at <= self._longest_gap
            self._place(
                thread, stacks.get(tid), is_continuous or thread.woke_at <= process.looked_at
            )
        if process.main and process.main.stack and process.main.stack.numbers:
            process.numbers = process.main.stack.numbers

    def _place(self, thread: ThreadHistory, stack: PythonStack | None, is_continuous: bool) -> None:
        # A pool's thread with other locals has taken another task.
        if (
            stack
            and thread.stack
            and stack.digest != thread.stack.digest
            and stack.daemon is not None
        ):
            thread.last[Activity.MOVED_ON] = thread.woke_at
        thread.stack = stack
        frames = thread.frames
        thread.python_match = match_python(frames)
        thread.housekeeping = is_housekeeping(thread)
        # Frames inside the user's last call come and go while a library polls.
        outer = thread.shape[frames.index(thread.user_frame) :] if thread.user_frame else None
        rule = thread.python_match.rule if thread.python_match else None
        line = (rule, outer or (None if rule else thread.shape), stack.digest if stack else None)
        loop = (rule, (outer or thread.shape)[1:], thread.user_frame and thread.user_frame.function)
        # A loop has only so many lines to wait on, so this cannot hide a hang for long.
        is_new = outer and thread.sample.blocked and hash(outer) not in thread.places
        if is_new and len(thread.places) < MAX_REMEMBERED_PLACES:
            if thread.places:
                thread.last[Activity.MOVED_ON] = thread.woke_at
            thread.places.add(hash(outer))
        if not (is_continuous and thread.line and thread.line.place == line):
            thread.line = Stay(line, self.now)
            thread.native = thread.native_match = None
        if not (is_continuous and thread.loop and thread.loop.place == loop):
            thread.loop = Stay(loop, self.now)
            thread.traces = []

    def _add_native(self, process: ProcessHistory, stack: Stack) -> None:
        process.native_error = stack.error
        for tid, native in read_threads(stack, process.command):
            thread = process.threads.get(tid or 0)
            calls = [frame.function for frame in native.frames if not frame.native]
            # It may have moved on between the two reads.
            if thread and calls == [frame.function for frame in thread.frames]:
                thread.native, thread.native_match = native, match_native(native.frames)
        # One pause serves every process that is blocked in the same way.
        if (source := process.main) and source.native:
            for other in self.live():
                thread = other.main
                if thread and not thread.native and alike_key(thread) == alike_key(source):
                    thread.native, thread.native_match = source.native, source.native_match


def _is_suspended(root: ProcessSample, job_size: int) -> bool:
    """Whether the job is frozen or stopped. A lone process that stopped itself is stuck instead."""
    did_it = any(thread.blocked and thread.blocked.call == "own-signal" for thread in root.threads)
    return root.frozen or (root.state == "T" and not (did_it and job_size == 1))
