"""When a unit last did work, as opposed to polling, logging or spinning in a wait."""

from dataclasses import dataclass
from functools import cached_property

from hangwatch.judge.job.units import Unit
from hangwatch.judge.job.view import JobView
from hangwatch.judge.progress import onlookers
from hangwatch.judge.progress.activity import HEAVY, LIGHT, Activity
from hangwatch.judge.progress.noise import NoiseFilter
from hangwatch.judge.records import NEVER, ProcessHistory, ThreadHistory
from hangwatch.judge.waits import threads
from hangwatch.judge.waits.classify import is_on_terminal
from hangwatch.libraries.rules import COMMUNICATION, Kind, ThreadTrait, Trait

MAX_LOOKED_AT = 256
_EVERYTHING = HEAVY | LIGHT
# A process in one of these waits is not waiting for its children.
_SELF_CONTAINED = COMMUNICATION | {
    Kind.LOCK, Kind.FILE_LOCK, Kind.LOCK_FILE, Kind.INPUT, Kind.STOPPED, Kind.EVENT, Kind.QUEUE,
    Kind.JOIN,
}  # fmt: skip


@dataclass
class Progress:
    """The time of the last progress, by four standards.

    `at` goes by what is known now. `sure_at` counts only what no stack could explain away.
    `doubted_at` is what `at` would be if a closer look confirmed every doubt. `clear_at` counts
    the kinds of activity on which the stacks so far cast no doubt.
    """

    at: float = NEVER
    sure_at: float = NEVER
    doubted_at: float = NEVER
    clear_at: float = NEVER

    def add(self, other: "Progress") -> None:
        self.at = max(self.at, other.at)
        self.sure_at = max(self.sure_at, other.sure_at)
        self.doubted_at = max(self.doubted_at, other.doubted_at)
        self.clear_at = max(self.clear_at, other.clear_at)


def certainly(at: float) -> Progress:
    return Progress(at, at, at, at)


class Meter:
    def __init__(self, view: JobView, unit: Unit) -> None:
        self.view, self.unit, self.now = view, unit, view.now
        self._ranks = [rank for group in unit.groups for rank in group.ranks]
        self._noise = NoiseFilter(view, self._ranks)
        self._never_looked_at = {p for p in unit.live[MAX_LOOKED_AT:] if p.looked_at == NEVER}

    def _of_thread(
        self, process: ProcessHistory, thread: ThreadHistory, counted: frozenset[Activity]
    ) -> Progress:
        times = {kind: at for kind, at in thread.last.items() if kind in counted}
        known, possible = self._noise.of(process, thread)
        sure = HEAVY - {Activity.COMPUTE} if self._noise.may_spin(process) else HEAVY
        return Progress(
            at=known.last(times),
            sure_at=known.last({kind: at for kind, at in times.items() if kind in sure}),
            doubted_at=possible.last(times),
            clear_at=max((times[kind] for kind in times.keys() - possible.kinds), default=NEVER),
        )

    def of_process(self, process: ProcessHistory, *, in_front: bool) -> Progress:
        """Light activity counts only `in_front`, where the unit may be waiting for the process."""
        result = certainly(onlookers.job_changed_at(self.view.history, process))
        if onlookers.only_looks_on(self.view.history, process):
            return result
        result.add(certainly(process.milestone))
        if process.pid in self.view.group_of:
            result.add(certainly(process.first_seen if process.alive else process.exited_at))
        # Without stacks, a launcher's chatter with its own store must not hide its ranks.
        if process.stack_error and self._ranks and self.view.is_known_launcher(process):
            in_front = False
        working = set(threads.working_threads(self.view, process) if in_front else ())
        if in_front and process in self._never_looked_at:
            working.update(process.threads.values())
        for thread in process.threads.values():
            if thread.last and not thread.housekeeping:
                works = thread in working or ThreadTrait.RUNS_COLLECTIVES in thread.traits
                result.add(self._of_thread(process, thread, _EVERYTHING if works else HEAVY))
        if self._noise.kernels_are_work:
            result.add(certainly(process.gpu_busy_at))
        is_on_gpu = self.view.kind(process) is Kind.DEVICE and self._noise.gpu_waits_are_work
        if is_on_gpu or self._is_held(process):
            result.add(Progress(self.now, NEVER, self.now, self.now))
        return result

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

    def _may_wait_for_children(self, process: ProcessHistory) -> bool:
        if not process.alive or onlookers.only_looks_on(self.view.history, process):
            return True
        waits = (
            self.view.thread_wait(process, t) for t in threads.working_threads(self.view, process)
        )
        return any(w is None or w.kind not in _SELF_CONTAINED for w in waits)

    @cached_property
    def in_front(self) -> set[int]:
        """The processes that do the unit's work, or that those may be waiting for."""
        ranks = [rank for rank in self._ranks if rank.alive]
        kinds = {self.view.kind(rank) for rank in ranks}
        is_among_ranks = bool(kinds & COMMUNICATION) and kinds != {Kind.STORE}
        if is_among_ranks and not any(map(self._may_wait_for_children, ranks)):
            return {rank.pid for rank in ranks}
        history, members = self.view.history, {member.pid for member in self.unit.members}
        tops = [
            m for m in self.unit.members if not (p := history.parent(m)) or p.pid not in members
        ]
        found = {process.pid: process for process in (*tops, *ranks)}
        for process in (pending := list(found.values())):
            wait = self.view.wait(process)
            children = history.children(process) if self._may_wait_for_children(process) else []
            named = [c for c in children if wait and c.alive and c.sample.inner_pid == wait.child]
            for child in named if named and not self._is_vague(named[0]) else children:
                if child.pid not in found:
                    found[child.pid] = child
                    pending.append(child)
        return set(found)

    def _is_vague(self, process: ProcessHistory) -> bool:
        """Whether it may be waiting for a sibling, through a file or a socket."""
        return self._may_wait_for_children(process) or self.view.kind(process) is Kind.STORE

    @cached_property
    def by_process(self) -> dict[int, Progress]:
        return {
            m.pid: self.of_process(m, in_front=m.pid in self.in_front) for m in self.unit.members
        }

    def of_members(self) -> Progress:
        moved = (member for member in self.unit.members if member.milestone == self.now)
        if any(not onlookers.only_looks_on(self.view.history, member) for member in moved):
            return certainly(self.now)
        total = certainly(max(root.first_seen for root in self.unit.roots))
        for progress in self.by_process.values():
            total.add(progress)
        if self.is_held:
            total.add(Progress(self.now, NEVER, self.now))
        return total
