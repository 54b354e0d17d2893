"""All processes' stacks as one tree, which forks where they part."""

from collections.abc import Sequence
from dataclasses import dataclass

from hangwatch.incident.model import Frame, Process
from hangwatch.report.facts import Facts, grouped, name_all
from hangwatch.report.stacks import Call, Fold, fold, main_thread, python_frames

_MAX_DEPTH = 12


@dataclass(frozen=True)
class Branch:
    """Frames that `label` has in common, and where each part of it goes from there."""

    label: str
    is_culprit: bool
    rows: list[Call | Fold]
    branches: list["Branch"]


def merged_stacks(facts: Facts, *, everything: bool) -> list[Branch]:
    groups = [g for g in facts.culprits + facts.waiters if not facts.is_onlooker(g)]
    members = [p for group in groups for p in group.members if python_frames(main_thread(p))]
    stacks = {id(p): python_frames(main_thread(p))[::-1] for p in members}

    def at(process: Process, depth: int) -> Frame | None:
        stack = stacks[id(process)]
        return stack[depth] if depth < len(stack) else None

    def split(processes: Sequence[Process], depth: int, level: int) -> list[Branch]:
        def likeness(process: Process) -> object:
            return at(process, depth) if level < _MAX_DEPTH else stacks[id(process)]

        return [grow(alike, depth, level) for alike in grouped(processes, likeness)]

    def grow(processes: list[Process], start: int, level: int) -> Branch:
        end = start
        while len(frames := {at(p, end) for p in processes}) == 1 and None not in frames:
            end += 1
        shared = stacks[id(processes[0])][start:end][::-1]
        is_leaf = len(frames) == 1
        if is_leaf:
            shared = max(map(_native_top, processes), key=len) + shared
        return Branch(
            name_all(processes),
            all(map(facts.is_culprit, processes)),
            fold(shared, facts.cwd, everything=everything, is_innermost=is_leaf),
            [] if is_leaf else split(processes, end, level + 1),
        )

    return split(members, 0, 0)


def _native_top(process: Process) -> tuple[Frame, ...]:
    thread = main_thread(process)
    frames = thread.frames if thread else ()
    return frames[: next((i for i, frame in enumerate(frames) if not frame.native), 0)]
