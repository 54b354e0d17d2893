"""Children that are started again and again, and those among them that keep dying alike."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from hangwatch.judge.history import History
from hangwatch.judge.progress.signs.trail import Trail
from hangwatch.judge.records import ProcessHistory
from hangwatch.libraries.rules import Program
from hangwatch.sameness import without_times

GENERATIONS = 3
_SPAWNED = (Program.SPAWNED_CHILD, Program.SPAWNED_POOL_WORKER)
_MARGIN_SECONDS = 1.0


@dataclass(frozen=True)
class CrashLoop:
    """`deaths` are alike, and each child was started after the one before it had died.

    A child of the same `program` that was started after `since` is taken to be doomed, until it has
    lived for longer than `patience`. `failures` are all its runs since one last got anywhere.
    """

    program: Hashable
    deaths: tuple[ProcessHistory, ...]
    failures: frozenset[ProcessHistory]
    since: float
    patience: float

    @property
    def most_telling(self) -> ProcessHistory:
        """The latest death whose error is known, or else the latest."""
        return max(reversed(self.deaths), key=lambda c: bool(c.exit and c.exit.last_error))

    def is_of_workers(self, parent: ProcessHistory) -> bool:
        """As opposed to a program such as `curl`, whose failure is its answer to a question."""
        last = self.deaths[-1]
        is_a_copy = last.sample.name == parent.sample.name
        has_crashed = last.exit is not None and (last.exit.code or 0) < 0
        # Of one that was seen only as it exited, the name is all that is known.
        is_python = last.sample.python or (is_a_copy and parent.sample.python)
        return is_python or has_crashed or (is_a_copy and not last.sample.forked)

    def dooms(self, child: ProcessHistory, now: float) -> bool:
        is_young = min(child.exited_at, now) - child.first_seen <= self.patience
        # One that is sampled as it exits has no command line left.
        is_alike = not child.sample.argv or program_key(child) == self.program
        return child.first_seen >= self.since and is_alike and (is_young or child in self.failures)


def is_worker(process: ProcessHistory) -> bool:
    """Whether it is given its task by a Python parent, so that its command line says nothing."""
    return process.sample.python and (process.sample.forked or process.program in _SPAWNED)


def program_key(process: ProcessHistory) -> Hashable:
    """Equal for runs of one command. multiprocessing puts descriptors' numbers in its own."""
    return re.sub(r"\d+", "", process.command) if process.program in _SPAWNED else process.argv


def _manner(child: ProcessHistory) -> Hashable | None:
    """How it failed, or None if it is not known to have."""
    ended = child.exit
    if ended is None or not (ended.code or ended.last_error):
        return None
    return (
        without_times(ended.last_error.encode(errors="replace")) if ended.last_error else ended.code
    )


def _in_vain(history: History, dead: list[ProcessHistory]) -> list[ProcessHistory]:
    """The latest runs of a program, as far back as none finished, lasted or got any further."""
    streak: list[ProcessHistory] = []
    reached = Trail()
    for child in dead:
        has_finished = child.exit is not None and child.exit.code == 0
        if has_finished or child.exited_at - child.first_seen > history.short_cycle:
            streak = []
        elif child.trail.goes_beyond(reached):
            streak = [child]
        else:
            streak.append(child)
        reached.merge(child.trail)
    return streak


def _programs(children: Sequence[ProcessHistory]) -> dict[ProcessHistory, Hashable]:
    """One that was seen only as it exited is taken to have run what its latest namesake runs."""
    known = (c for c in children if c.sample.argv and not c.is_infrastructure)
    latest = {c.sample.name: c for c in sorted(known, key=lambda child: child.first_seen)}
    return {c: program_key(c if c.sample.argv else latest.get(c.sample.name, c)) for c in children}


def _has_died_like(child: ProcessHistory, example: ProcessHistory) -> bool:
    """The error of one that lives for a moment is seen only now and then, unlike its status."""
    if child.exit and example.exit and child.exit.code and not child.exit.last_error:
        return child.exit.code == example.exit.code
    return _manner(child) == _manner(example)


def _loop_of(
    history: History, program: Hashable, example: ProcessHistory, failures: list[ProcessHistory]
) -> CrashLoop | None:
    deaths: list[ProcessHistory] = []
    for child in (each for each in failures if _has_died_like(each, example)):
        if not deaths or child.first_seen >= deaths[-1].exited_at:
            deaths.append(child)
    if len(deaths) < GENERATIONS:
        return None
    recent = deaths[-GENERATIONS:]
    period = (recent[-1].exited_at - recent[0].first_seen) / GENERATIONS
    if history.now - recent[-1].exited_at > max(4 * period, history.short_cycle / 2):
        return None
    patience = 2 * max(c.exited_at - c.first_seen for c in deaths) + _MARGIN_SECONDS
    return CrashLoop(program, tuple(deaths), frozenset(failures), deaths[1].exited_at, patience)


def find_crash_loop(history: History, parent: ProcessHistory) -> CrashLoop | None:
    children = history.children(parent)
    dead = [c for c in children if not c.alive and c.first_seen >= parent.test_since]
    if len(dead) < GENERATIONS:
        return None
    dead.sort(key=lambda child: child.exited_at)
    programs, found = _programs(children), []
    examples = {(programs[c], _manner(c)): c for c in dead[-16:] if _manner(c)}
    for (program, manner), example in examples.items():
        failures = _in_vain(history, [c for c in dead if programs[c] == program])
        if loop := _loop_of(history, program, example, failures):
            # A launcher ends a failed rank's peers, so a signal is the less telling death.
            found.append((isinstance(manner, int) and manner < 0, loop))
    found.sort(key=lambda each: (each[0], each[1].since, -len(each[1].deaths)))
    return found[0][1] if found else None
