"""When a unit last did work, and by what sign."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hangwatch.judge.job.units import Unit
from hangwatch.judge.job.view import JobView
from hangwatch.judge.progress import onlookers, path
from hangwatch.judge.progress.activity import DECLARED, LIGHT, PROVEN, Activity
from hangwatch.judge.progress.excuses import ExcuseFinder
from hangwatch.judge.progress.standards import Place, standard
from hangwatch.judge.records import NEVER, ProcessHistory, ThreadHistory
from hangwatch.judge.waits import threads
from hangwatch.judge.waits.classify import is_on_terminal
from hangwatch.libraries.rules import Kind, Program, Trait
from hangwatch.patterns import is_found

MAX_LOOKED_AT = 256


class Sign(NamedTuple):
    """What showed progress at the time `at`, and in whom."""

    at: float = NEVER
    activity: Activity = Activity.STARTED
    process: ProcessHistory | None = None
    thread: ThreadHistory | None = None


def latest(first: Sign, second: Sign) -> Sign:
    """Of two at one time, the more telling."""
    return max(first, second, key=lambda sign: (sign.at, -sign.activity.value))


@dataclass
class Progress:
    """`sign` is the last by what is known now, and `sure` the last that no closer look could
    explain away. `doubted_at` is what `at` would be if a closer look confirmed every doubt."""

    sign: Sign = Sign()  # noqa: RUF009 - immutable
    sure: Sign = Sign()  # noqa: RUF009
    doubted_at: float = NEVER

    @property
    def at(self) -> float:
        return self.sign.at

    def add(self, other: "Progress") -> None:
        self.sign, self.sure = latest(self.sign, other.sign), latest(self.sure, other.sure)
        self.doubted_at = max(self.doubted_at, other.doubted_at)


def certainly(sign: Sign) -> Progress:
    return Progress(sign, sign, sign.at)


def for_now(sign: Sign) -> Progress:
    """For a sign that a later look may explain away."""
    return Progress(sign, Sign(), sign.at)


class Meter:
    """`ignored` are the operator's patterns. `earlier` is each process's progress as last metered,
    which is all that is left of one that has exited."""

    def __init__(
        self,
        view: JobView,
        unit: Unit,
        ignored: Sequence[str],
        earlier: Mapping[ProcessHistory, Progress],
    ) -> None:
        self.view, self.unit, self.now = view, unit, view.now
        self._ignored, self._earlier = ignored, earlier
        self._ranks = [rank for group in unit.groups for rank in group.ranks]
        self._excuses = ExcuseFinder(view)
        self._never_looked_at = {p for p in unit.live[MAX_LOOKED_AT:] if p.looked_at == NEVER}

    def _of_thread(
        self, process: ProcessHistory, thread: ThreadHistory, counted: Collection[Activity]
    ) -> Progress:
        result = Progress()
        if times := [(kind, at) for kind, at in thread.last.items() if kind in counted]:
            known, possible = self._excuses.of(process, thread)
            for kind, at in times:
                sign = Sign(min(at, known.get(kind, at)), kind, process, thread)
                doubted_at = min(at, possible.get(kind, at))
                result.add(Progress(sign, sign if kind in PROVEN else Sign(), doubted_at))
        return result

    def _of_threads(self, process: ProcessHistory, place: Place) -> Progress:
        # Without stacks, a launcher's chatter with its own store must not hide its ranks.
        if process.stack_error and self._ranks and self.view.is_known_launcher(process):
            place = Place.ASIDE
        working = set(threads.working_threads(self.view, process))
        if process in self._never_looked_at:
            working.update(process.threads.values())
        is_rerun = not process.sample.python and self.view.is_rerun(process)
        result = Progress()
        for thread in process.threads.values():
            is_ignored = any(is_found(pattern, thread.name) for pattern in self._ignored)
            if not thread.last or thread.housekeeping or is_ignored:
                continue
            # Of an interpreter that is not known, any Python thread may be the one that works.
            aside = Place.POLLED if thread.stack and not thread.has_state else Place.ASIDE
            wait = self.view.thread_wait(process, thread) if thread.stack else None
            counted = standard(
                process, thread, wait, place if thread in working else min(place, aside)
            )
            result.add(self._of_thread(process, thread, counted - LIGHT if is_rerun else counted))
        return result

    def _is_ignored(self, process: ProcessHistory) -> bool:
        """A sidecar's children are ignored with it. What the unit waits for may merely have a
        sidecar's name in its command line, as a shell does, so its children are not."""
        above = self.view.history.ancestors(process)
        aside = (a for a in above if self.places.get(a.pid) is not Place.AWAITED)
        members = (a for a in aside if a.start >= self.unit.roots[0].start)
        return any(path.is_sidecar(p, self._ignored) for p in (process, *members))

    def of_process(self, process: ProcessHistory, place: Place) -> Progress:
        result = Progress()
        if onlookers.only_looks_on(self.view.history, process) or self._is_ignored(process):
            return result
        is_doomed = self.view.is_doomed(process)
        for kind, at in process.marks.items():
            if kind in DECLARED or not is_doomed:
                result.add((certainly if kind in DECLARED else for_now)(Sign(at, kind, process)))
        if is_doomed:
            return result
        # What has ended can no longer be looked at, so what was in doubt about it stands.
        before = self._earlier.get(process, Progress()).sign
        if not process.alive or (before.thread and before.thread not in process.threads.values()):
            result.add(for_now(before))
        if not process.alive:
            if self._has_finished(process, place):
                result.add(certainly(Sign(process.exited_at, Activity.EXITED, process)))
            return result
        if process.pid in self.view.group_of:
            result.add(certainly(Sign(process.first_seen, Activity.STARTED, process)))
        result.add(self._of_threads(process, place))
        if process.gpu_busy_at != NEVER and self._gpu_traffic_is_work:
            result.add(for_now(Sign(process.gpu_busy_at, Activity.GPU, process)))
        if self._is_held(process):
            result.add(for_now(Sign(self.now, Activity.HELD, process)))
        return result

    @cached_property
    def _gpu_traffic_is_work(self) -> bool:
        """A kernel that never ends may move memory too, so where one is awaited, states decide."""
        waits = (
            self.view.thread_wait(process, thread)
            for process in self.unit.live
            for thread in threads.deciding_threads(self.view, process)
        )
        return not any(wait and wait.is_between_ranks for wait in waits)

    def _has_finished(self, process: ProcessHistory, place: Place) -> bool:
        """Whether its exit is progress, unlike that of a command that a loop keeps running."""
        has_succeeded = place is Place.AWAITED and process.exit and process.exit.code == 0
        is_routine = process.program is Program.NAP or self.view.is_rerun(process)
        is_routine |= onlookers.serves_a_run(self.view.history, process)
        return process.pid in self.view.group_of or bool(has_succeeded and not is_routine)

    def _is_held(self, process: ProcessHistory) -> bool:
        """By the freezer, by a debugger in use, or by a wait that its library will end."""
        main, wait = process.main, self.view.wait(process)
        if wait and wait.rule and (limit := wait.rule.gives_up_after) and main and main.line:
            return self.now - main.line.since < limit
        if process.sample.frozen or ((state := process.pytest_state) and state.stands_down):
            return True
        known = (t for t in process.threads.values() if t.stack or t is process.main)
        waits = filter(None, (self.view.thread_wait(process, thread) for thread in known))
        return any(
            w.kind is Kind.DEBUGGER or (Trait.PROMPTS in w.traits and is_on_terminal(w))
            for w in waits
        )

    @cached_property
    def is_held(self) -> bool:
        live = [rank for rank in self._ranks if rank.alive]
        all_stopped = len(live) > 1 and all(rank.sample.state == "T" for rank in live)
        return all_stopped or any(map(self._is_held, self.unit.live))

    @cached_property
    def places(self) -> dict[int, Place]:
        return path.places(self.view, self.unit)

    @cached_property
    def by_process(self) -> dict[int, Progress]:
        places = self.places
        return {
            m.pid: self.of_process(m, places.get(m.pid, Place.ASIDE)) for m in self.unit.members
        }

    def of_members(self) -> Progress:
        newest = max(self.unit.roots, key=lambda root: root.first_seen)
        total = certainly(Sign(newest.first_seen, Activity.STARTED, newest))
        for progress in self.by_process.values():
            total.add(progress)
        if self.is_held:
            total.add(for_now(Sign(self.now, Activity.HELD)))
        return total
