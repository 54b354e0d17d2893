"""Turns the difference between two samples into times of activity."""

import re
from collections import Counter
from collections.abc import Iterable

from hangwatch.judge.progress import activity
from hangwatch.judge.progress.activity import Activity
from hangwatch.judge.progress.signs.course import Course
from hangwatch.judge.records import (
    NEVER,
    ProcessHistory,
    ThreadHistory,
    is_housekeeping,
)
from hangwatch.libraries.pytest import RUNNING_TITLE, TEST_VARIABLE
from hangwatch.libraries.rules import ThreadTrait
from hangwatch.observe.model import (
    ProcessSample,
    Snapshot,
    ThreadSample,
)

_MAX_AWAITED_FILES = 1024
_RUNNING_TITLE = re.compile(RUNNING_TITLE)
_PHASE_SUFFIX = re.compile(r" \((?:setup|call|teardown)\)$")


class Step:
    """Works one snapshot into the history."""

    def __init__(
        self,
        known: Iterable[ProcessHistory],
        snapshot: Snapshot,
        before: float,
        now: float,
        seconds: float,
        longest_gap: float,
    ) -> None:
        """`before` and `now` are on the job's clock; `seconds` really passed between them.

        A sleep more than `longest_gap` ago says nothing of what a thread does now.
        """
        self.before, self.now, self.seconds, self.longest_gap = before, now, seconds, longest_gap
        self.tick = snapshot.tick
        inside = [sample for sample in snapshot.processes if not sample.outside]
        users = Counter(pipe for sample in inside for pipe in sample.pipes)
        self.inner_pipes = {pipe for pipe, count in users.items() if count > 1} - {snapshot.stdin}
        recent = (p.sample for p in known if p.exited_at > before - 1)
        naps = sorted((s for s in (*inside, *recent) if s.name == "sleep"), key=lambda s: s.faults)
        self.napping = {nap.parent: nap for nap in naps}

    def begin(
        self, process: ProcessHistory, parent: ProcessHistory | None, *, is_newborn: bool
    ) -> None:
        sample = process.sample
        for thread in sample.threads:
            self._begin_thread(process, thread)
        self._follow_tests(process)
        self._follow_beats(process, None)
        if is_newborn and activity.is_more_than_starting(sample, sample.cpu_ns, self.seconds):
            process.marks[Activity.BUSY] = self.now
        if is_newborn and parent and parent.pid not in self.napping:
            self._credit_awake_threads(parent, {Activity.CHILDREN})

    def _begin_thread(self, process: ProcessHistory, sample: ThreadSample) -> None:
        thread = ThreadHistory(sample, self.now, course=Course(process.places))
        process.threads[sample.tid] = thread
        thread.housekeeping = is_housekeeping(thread)
        process.joined_group |= ThreadTrait.IN_A_GROUP in thread.traits

    def advance(self, process: ProcessHistory, sample: ProcessSample) -> None:
        old, process.sample = process.sample, sample
        unexplained_ns = sample.cpu_ns - old.cpu_ns
        current = {thread.tid: thread for thread in sample.threads}
        for tid in process.threads.keys() - current.keys():
            del process.threads[tid]
        for tid, thread_sample in current.items():
            if thread := process.threads.get(tid):
                unexplained_ns -= thread_sample.run_ns - thread.sample.run_ns
                self._advance_thread(process, thread, thread_sample)
            else:
                self._begin_thread(process, thread_sample)
        # Threads that came or went between the two samples.
        if unexplained_ns >= max(0.2 * self.seconds * 1e9, 50e6):
            process.marks[Activity.BUSY] = self.now
        done = activity.children_activity(old, sample, self.seconds, self.napping.get(sample.pid))
        if (received := sample.net_bytes - old.net_bytes) > 0:
            done.add(Activity.NETWORK)
            # Keep-alives on each of a large job's connections add up.
            if activity.is_bulk(received, sample.net_moves - old.net_moves, self.seconds):
                done.add(Activity.BULK)
        if sample.major_faults - old.major_faults > 1:
            done.add(Activity.READ)
        self._credit_awake_threads(process, done)
        if activity.moves_gpu_memory(sample):
            process.gpu_busy_at = self.now
        self._follow_tests(process)
        self._follow_beats(process, old)

    def _credit_awake_threads(self, process: ProcessHistory, done: set[Activity]) -> None:
        """Give the activity in whole-process counters to the threads that ran."""
        awake = [t for t in process.threads.values() if self.now in (t.woke_at, t.first_seen)]
        listening = {t for t in awake if activity.waits_on_a_socket(t.sample)}
        for thread in awake:
            is_carrying = Activity.BULK in done and ThreadTrait.CARRIES_TRANSFERS in thread.traits
            if is_carrying and thread.housekeeping:
                process.marks[Activity.BULK] = self.now
            # A thread that polls beside a sidecar's stream must not be given that one's bytes.
            is_beside = listening and thread not in listening and thread.has_state
            own = done - {Activity.BULK} if is_beside and thread.sample.blocked else done
            thread.last.update(dict.fromkeys(own, self.now))

    def _advance_thread(
        self, process: ProcessHistory, thread: ThreadHistory, sample: ThreadSample
    ) -> None:
        old, thread.sample = thread.sample, sample
        if sample.name != old.name:
            thread.housekeeping = is_housekeeping(thread)
            process.joined_group |= ThreadTrait.IN_A_GROUP in thread.traits
        done = self._cpu_activity(thread, old)
        done |= activity.storage_activity(old, sample, self.seconds)
        self._follow_files(thread)
        if self._is_back_at_its_files(thread, old):
            done.discard(Activity.FILES)
        for kind, size, calls in activity.transfers(old, sample):
            since = self.now - thread.last.get(kind, thread.first_seen)
            bulk = Activity.BULK_READ if kind is Activity.READ else Activity.BULK
            done |= {kind, bulk} if activity.is_bulk(size, calls, since) else {kind}
        asleep = self.now - thread.awake_after
        if not thread.disturbed and activity.was_woken(old, sample, self.seconds, asleep):
            done.add(Activity.WOKEN)
        if not thread.disturbed and activity.was_drained(old, sample, self.seconds, asleep):
            done.add(Activity.DRAINED)
        # A thread that only passes on another member's output makes no progress of its own.
        relayed = activity.relayed_pipes(old.blocked) & activity.relayed_pipes(sample.blocked)
        thread.is_relaying = not relayed.isdisjoint(self.inner_pipes)
        if thread.is_relaying:
            done &= activity.HEAVY | activity.CPU
        if thread.disturbed:
            # Our own pause wakes every thread, and makes a traced call slow.
            done -= {Activity.LIGHT_CPU, Activity.FILES}
            if sample.run_ns - old.run_ns < 0.1 * self.seconds * 1e9:
                done -= activity.CPU
        thread.last.update(dict.fromkeys(done, self.now))
        was_only_paused = thread.disturbed and not done and sample.sleeps - old.sleeps <= 4
        if activity.has_run(old, sample) and (sample.has_estimated_sleeps or not was_only_paused):
            thread.woke_at, thread.awake_after = self.now, self.before
        thread.disturbed = thread.disturbed and sample.blocked is None and not done

    def _cpu_activity(self, thread: ThreadHistory, old: ThreadSample) -> set[Activity]:
        sample, done = thread.sample, activity.cpu_activity(old, thread.sample, self.seconds)
        if not sample.is_coarse:
            return done
        recent = [*thread.recent, (self.seconds, old)]
        while sum(seconds for seconds, _ in recent[1:]) >= activity.COARSE_SECONDS:
            del recent[0]
        thread.recent = recent
        if Activity.COMPUTE in done or sample.run_ns == old.run_ns:
            return done
        seconds = max(sum(seconds for seconds, _ in recent), activity.COARSE_SECONDS)
        return activity.cpu_activity(recent[0][1], sample, seconds)

    def _follow_files(self, thread: ThreadHistory) -> None:
        if (blocked := thread.sample.blocked) is None:
            return
        if not activity.waits_for_storage(thread.sample):
            thread.rested_at, thread.rested_in = self.now, blocked
        elif blocked.target:
            if len(thread.awaited_files) > _MAX_AWAITED_FILES:
                thread.awaited_files.clear()
            thread.awaited_files.setdefault(blocked.target, self.now)

    def _is_back_at_its_files(self, thread: ThreadHistory, old: ThreadSample) -> bool:
        """Whether a wait for storage is only a polling loop's next try on a slow disk."""
        calls = [sample.blocked for sample in (old, thread.sample) if sample.blocked]
        times = (thread.awaited_files.get(call.target or "", self.now) for call in calls)
        newest = max(times, default=self.now)
        if all(call.looks_up for call in calls):
            return newest < self.before
        # Listing or syncing one file can take many calls, so only a sleep shows a new turn.
        return newest < thread.rested_at and self.now - thread.rested_at < self.longest_gap

    def _follow_tests(self, process: ProcessHistory) -> None:
        sample = process.sample
        variable = sample.variables.get(TEST_VARIABLE)
        title = _RUNNING_TITLE.match(process.command)
        stage: object
        attempt: object
        if state := process.pytest_state:
            test, stage, attempt = state.test, state.changes, (state.test, state.attempt)
        else:
            test = (
                _PHASE_SUFFIX.sub("", variable) if variable else title[1].strip() if title else None
            )
            stage, attempt = variable or test, test
        if stage != process.stage:
            process.stage, process.stage_since, process.stage_tick = stage, self.now, self.tick
            if process.first_seen < self.now:
                process.marks[Activity.NEXT_TEST] = self.now
        if attempt != process.attempt:
            process.test, process.attempt, process.test_since = test, attempt, self.now
        process.has_run_tests |= variable is not None

    def _follow_beats(self, process: ProcessHistory, old: ProcessSample | None) -> None:
        beat, previous = process.sample.heartbeat, old.heartbeat if old else None
        if beat is None:
            process.sections, process.beat_at = {}, NEVER
            return
        opened = {s.serial: process.sections.get(s.serial, self.now) for s in beat.sections}
        entered = previous.sections_entered if previous else 0
        section_changed = opened != process.sections or beat.sections_entered != entered
        has_beaten = beat.beats != (previous.beats if previous else 0)
        process.sections = opened
        if has_beaten or section_changed:
            process.marks[Activity.BEAT] = self.now
        if has_beaten or (section_changed and process.beat_at != NEVER):
            process.beat_at = self.now
