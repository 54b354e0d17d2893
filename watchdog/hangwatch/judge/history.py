"""What the judge remembers of a job: every process, dead ones too, and when each last did what.

Times are on the job's clock, which stands still while the job or hangwatch is suspended.
"""

from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from hangwatch.incident.model import Frame
from hangwatch.judge.native_stacks import with_own_frames
from hangwatch.judge.progress.activity import Activity
from hangwatch.judge.progress.signs.reading import Reading
from hangwatch.judge.pulses import PulsedStep
from hangwatch.judge.records import (
    LONGEST_TURN,
    NEVER,
    ProcessHistory,
    Stay,
    ThreadHistory,
    alike_key,
    is_housekeeping,
)
from hangwatch.judge.spinning import Sampled, weigh
from hangwatch.judge.stacks import PythonStack, read_threads, sets_alarm
from hangwatch.libraries.matching import (
    WaitMatch,
    bare_name,
    match_callee,
    match_native,
    match_python,
)
from hangwatch.libraries.rules import Kind
from hangwatch.linux.model import DriverFault
from hangwatch.observe.model import FoundCall, Look, ProcessSample, Snapshot, Trace
from hangwatch.observe.stack_model import Stack
from hangwatch.observe.tree import ProcessTree

MAX_REMEMBERED_EXITS = 256
_FROM_DATA = {Activity.EXIT_TEST, Activity.RECEIVED}


class History(ProcessTree[ProcessHistory]):
    def __init__(self, longest_step: float, longest_gap: float) -> None:
        """No step of the clock is longer than `longest_step`. Two looks more than `longest_gap`
        apart do not show that a thread stayed in one place."""
        self.now = 0.0
        self.root = 0
        self.stdin: str | None = None
        self.suspended = False
        self.driver_fault: DriverFault | None = None
        self.processes: dict[int, ProcessHistory] = {}
        self.job_ancestors: tuple[int, ...] = ()
        self.outside_ranks: set[int] = set()
        self.strays: tuple[int, ...] = ()
        super().__init__(self.processes, attrgetter("sample.parent"))
        self._longest_step, self._longest_gap = longest_step, longest_gap
        # What starts again within this time, such as a countdown or a child, is going round.
        self.short_cycle = 2 * longest_gap
        self.sampled_at: float | None = None
        self._step: PulsedStep | None = None

    def clock_at(self, time: float) -> float:
        """The job's clock at a monotonic time after the last snapshot."""
        return self.now + min(time - (self.sampled_at or time), self._longest_step)

    def live(self) -> list[ProcessHistory]:
        return [process for process in self.processes.values() if process.alive]

    def add_snapshot(self, snapshot: Snapshot) -> None:
        is_first = self.sampled_at is None
        seconds = max(snapshot.time - (self.sampled_at or snapshot.time), 1e-3)
        self.sampled_at, self.root, self.stdin = snapshot.time, snapshot.root, snapshot.stdin
        if snapshot.is_partial:
            self._add_part(snapshot, seconds)
            return
        self.driver_fault = snapshot.driver
        samples = {sample.pid: sample for sample in snapshot.processes}
        root = samples.get(snapshot.root)
        self.suspended = root is not None and _is_suspended(root, len(samples))
        before = self.now
        self.now += 1e-6 if self.suspended else min(seconds, self._longest_step)
        self._record_exits(snapshot, samples)
        step = self._step = PulsedStep(
            self.processes.values(), snapshot, before, self.now, seconds, self._longest_gap
        )
        for sample in sorted(samples.values(), key=lambda sample: (sample.start, sample.pid)):
            known = self.processes.get(sample.pid)
            if known is None or known.sample.start != sample.start:
                self.processes.pop(sample.pid, None)
                known = self.processes[sample.pid] = ProcessHistory(sample, self.now)
                known.read_at = self.now, snapshot.time
                step.begin(
                    known, self.parent(known), is_newborn=not is_first and not sample.outside
                )
            else:
                step.catch_up(known, sample, snapshot.time)
        self.relink()

    def _add_part(self, snapshot: Snapshot, seconds: float) -> None:
        assert self._step, "a whole snapshot comes first"
        self.now += min(seconds, self._longest_step)
        self._step.go_on(snapshot, self.now, seconds)
        for sample in snapshot.processes:
            self._step.catch_up(self.processes[sample.pid], sample, snapshot.time)
        for pulse in snapshot.pulses:
            self._step.feel(self.processes[pulse.pid], pulse)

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
                # The sleepers of other programs are not stopped.
                thread.disturbed |= live[pid].sample.python
        for pid, tid in request.calls:
            if pid in live and (stopped := live[pid].threads.get(tid)):
                stopped.called_at, stopped.disturbed = self.now, True
        for call in look.calls:
            if call.pid in live and (sleeper := live[call.pid].threads.get(call.tid)):
                self._add_call(live[call.pid], sleeper, call)
        found = {(each.pid, each.tid): weigh(each) for each in look.samples}
        for pid, tid in request.samples:
            if pid in live and (sampled := live[pid].threads.get(tid)):
                self._add_samples(sampled, found.get((pid, tid), Sampled()))
        for trace in look.traces:
            if trace.pid in live and (traced := live[trace.pid].threads.get(trace.tid)):
                self._add_trace(live[trace.pid], traced, trace)
        for pid in live.keys() & request.survey:
            live[pid].surveyed_at = self.now
            live[pid].resources = {r.name: r for r in look.resources if r.pid == pid}
            live[pid].dead_threads = tuple(t for t in look.dead_threads if t.pid == pid)
            live[pid].releasers = tuple(t for t in look.releasers if t.pid == pid)
            live[pid].recorder = recorder = next((r for r in look.recorders if r.pid == pid), None)
            # A GPU works through what was queued, long after the CPU has begun to wait.
            if recorder and recorder.idle_seconds is not None:
                live[pid].marks[Activity.COLLECTIVE] = self.now - recorder.idle_seconds

    def _add_call(self, process: ProcessHistory, thread: ThreadHistory, found: FoundCall) -> None:
        before = thread.sample.blocked
        thread.sample = replace(thread.sample, blocked=found.blocked)
        thread.rested_in = found.blocked
        if found.has_moved:
            thread.last[Activity.DRAINED] = self.now
        if before is None or (before.call, before.target) != (
            found.blocked.call,
            found.blocked.target,
        ):
            process.surveyed_at = NEVER
            process.native_at = process.native_at if thread.native else NEVER

    def _add_samples(self, thread: ThreadHistory, sampled: Sampled) -> None:
        before = thread.sampled
        if not sampled.frames and before and before.frames:
            sampled = before  # Another tracer had it just now.
        if sampled.is_work or (before and before.frames and not sampled.is_in_the_wait_of(before)):
            thread.stirred_at = self.now
        thread.sampled, thread.sampled_at, thread.disturbed = sampled, self.now, True

    def _add_trace(self, process: ProcessHistory, thread: ThreadHistory, trace: Trace) -> None:
        thread.last.update(dict.fromkeys(process.deeds_of(thread).see(trace, self.now), self.now))
        thread.traces = [*thread.traces[-1:], trace]
        thread.traced_at, thread.disturbed = self.now, True

    def _add_stack(self, process: ProcessHistory, stack: Stack) -> None:
        if stack.error and process.main and process.main.stack and not process.has_moved:
            return
        process.stack_error, process.sets_alarm = stack.error, sets_alarm(stack, process.command)
        stacks = dict(read_threads(stack, process.command))
        cut = set(stack.cut)
        for tid, thread in process.threads.items():
            thread.is_cut = tid in cut
            has_run = max(thread.woke_at, thread.first_seen) > process.looked_at
            is_continuous = self.now - process.looked_at <= self._longest_gap or not has_run
            read = stacks.get(tid)
            if read and not read.frames and thread.frames and thread.sample.blocked is None:
                continue  # It runs, and every attempt to read it was torn.
            if read and read.frames:
                self._add_state(process, thread, read, has_run)
            self._place(process, thread, read, is_continuous, has_run)
        if process.main and process.main.stack and process.main.stack.numbers:
            process.numbers = process.main.stack.numbers

    def _add_state(
        self, process: ProcessHistory, thread: ThreadHistory, stack: PythonStack, has_run: bool
    ) -> None:
        reading = Reading(
            self.now,
            stack.levels,
            self.short_cycle,
            is_blocked=thread.sample.blocked is not None,
            has_run=has_run,
            is_moving=stack.seen.is_moving or _has_stepped(thread.stack, stack),
            is_in_native_code=stack.seen.in_unknown_code,
        )
        if stack.runs_a_sidecar:
            found = thread.course.see_tasks(reading, stack.tasks)
        else:
            found = thread.course.see(reading, stack.tasks, stack.seen.task_count)
        # Many short waits for a disk leave little CPU to go by.
        awake_for = self.now - max(thread.rested_at, thread.first_seen)
        if Activity.NEW_STATE in found and awake_for > LONGEST_TURN:
            found.add(Activity.BUSY)
        thread.last.pop(Activity.SIDESTEP, None)
        for sign in found - _FROM_DATA if thread.is_relaying else found:
            # What ends a thread's loop can be changed by another while it sleeps.
            is_its_own = has_run or sign not in (Activity.COUNTDOWN, Activity.EXIT_TEST)
            thread.last[sign] = max(thread.woke_at, thread.first_seen) if is_its_own else self.now
        process.trail.extend(level for level in stack.levels if level.user)

    def _place(
        self,
        process: ProcessHistory,
        thread: ThreadHistory,
        stack: PythonStack | None,
        is_continuous: bool,
        has_run: bool,
    ) -> None:
        has_changed = has_run and stack and thread.stack and stack.digest != thread.stack.digest
        thread.stack = stack
        frames = thread.frames
        thread.python_match = match_python(frames) or _match_callee(process, stack)
        thread.housekeeping = is_housekeeping(thread)
        # Frames inside the user's last call come and go while a library polls.
        outer = thread.shape[frames.index(thread.user_frame) :] if thread.user_frame else None
        rule = thread.python_match.rule if thread.python_match else None
        line = (rule, outer or (None if rule else thread.shape))
        loop = (rule, (outer or thread.shape)[1:], thread.user_frame and thread.user_frame.function)
        if has_changed or not (is_continuous and thread.line and thread.line.place == line):
            had_frames = thread.line and thread.line.place != (None, ())
            thread.line, thread.native, thread.dumped_match = Stay(line, self.now), None, None
            if frames or had_frames:
                thread.sampled = None
        if not (is_continuous and thread.loop and thread.loop.place == loop):
            thread.loop = Stay(loop, self.now)
            thread.traces, thread.deeds.vain_since = [], None

    def _add_native(self, process: ProcessHistory, stack: Stack) -> None:
        process.native_error = stack.error
        if not process.sample.python:
            read = dict(read_threads(stack, process.command))
            for each in process.threads.values():
                found = read.get(each.sample.tid)
                each.native = with_own_frames(found) if found else None
            return
        for tid, native in read_threads(stack, process.command):
            thread = process.threads.get(tid or 0)
            calls = _python_calls(native.frames)
            # It may have moved on between the two reads.
            if thread and calls == _python_calls(thread.frames):
                thread.native = with_own_frames(native)
                thread.dumped_match = match_native(native.frames) if calls else None
        # One pause serves every process that is blocked in the same way.
        if (source := process.main) and source.native and source.frames:
            for other in self.live():
                thread = other.main
                if thread and not thread.native and alike_key(thread) == alike_key(source):
                    thread.native, thread.dumped_match = source.native, source.dumped_match


def _match_callee(process: ProcessHistory, stack: PythonStack | None) -> WaitMatch | None:
    match = match_callee(stack.seen.callee) if stack and stack.seen.callee else None
    lacks_a_gpu = match and match.rule.kind is Kind.DEVICE and "gpu" not in process.sample.libraries
    return None if lacks_a_gpu else match


def _has_stepped(before: PythonStack | None, after: PythonStack) -> bool:
    """On a busy machine, a thread is often off its CPU for the whole of a look."""
    if before is None:
        return False
    return (before.frames, before.seen.offset) != (after.frames, after.seen.offset)


def _python_calls(frames: Iterable[Frame]) -> list[str]:
    return [bare_name(f.function) for f in frames if not f.native and f.file != "<shim>"]


def _is_suspended(root: ProcessSample, job_size: int) -> bool:
    """Whether the job is frozen or stopped. A lone process that stopped itself is stuck instead."""
    did_it = any(thread.blocked and thread.blocked.call == "own-signal" for thread in root.threads)
    return root.frozen or (root.state == "T" and not (did_it and job_size == 1))
