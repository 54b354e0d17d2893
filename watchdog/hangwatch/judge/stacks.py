"""What a dump means: which frames are the user's, and what each thread and task is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hangwatch.incident.model import Frame
from hangwatch.judge.progress.signs.reading import Level
from hangwatch.libraries.matching import bare_name, code_roles, is_user_file, roles_of_call
from hangwatch.libraries.rules import CodeRole
from hangwatch.observe.stack_model import Stack, StackFrame, ThreadStack

_MAX_NUMBERS = 64


class Number(NamedTuple):
    """A small integer in a local variable, which may be a rank or a world size.

    `is_index` is for the argument in which a library gives a child its number.
    """

    function: str
    name: str
    value: int
    user: bool
    is_index: bool


@dataclass(frozen=True)
class PythonStack:
    """One thread. `frames` are innermost first, and `levels` outermost first, as are those of the
    `tasks` that are not a sidecar's. `seen` is the observation.

    It `runs_a_sidecar` if it is an event loop with a sidecar's tasks, and none of the user's.
    """

    seen: ThreadStack
    frames: tuple[Frame, ...]
    levels: tuple[Level, ...]
    tasks: dict[int, tuple[Level, ...]]
    roles: frozenset[CodeRole]
    numbers: tuple[Number, ...]
    runs_a_sidecar: bool = False

    @property
    def name(self) -> str | None:
        return self.seen.name

    @property
    def digest(self) -> int:
        """It changes with the state of the user's frames."""
        return hash(tuple(each.state.digest for each in self.levels if each.user and each.state))

    @property
    def is_timed(self) -> bool:
        """Whether it is in a loop that the clock alone will end."""
        return any(loop.is_timed for each in self.levels if each.state for loop in each.state.loops)

    @property
    def asks(self) -> tuple[str, ...]:
        """The native methods that the exit tests of its innermost loop call."""
        loops = [loop for level in self.levels if level.state for loop in level.state.loops]
        return loops[-1].asks if loops else ()


def _is_user_code(frame: StackFrame, command: str) -> bool:
    return not frame.native and is_user_file(frame.file_end or frame.file, command)


def as_frame(frame: StackFrame, command: str) -> Frame:
    user = _is_user_code(frame, command)
    return Frame(
        function=frame.function,
        file=frame.file,
        line=frame.line,
        native=frame.native,
        user=user,
        source=frame.source if user else None,
    )


def _level(frame: StackFrame, command: str) -> Level:
    # An event loop takes a new callback at every turn, whatever its tasks get done.
    is_scheduler = CodeRole.SCHEDULES in roles_of_call(frame.file, frame.function)
    state = None if is_scheduler else frame.state
    return Level(frame.file, frame.function, frame.line, _is_user_code(frame, command), state)


def _levels(frames: Sequence[StackFrame], command: str) -> tuple[Level, ...]:
    return tuple(_level(frame, command) for frame in frames[::-1])


def _is_background(levels: Sequence[Level]) -> bool:
    roles = (roles_of_call(level.file, level.function) for level in levels)
    return not any(level.user for level in levels) and any(CodeRole.BACKGROUND in r for r in roles)


def _read_thread(thread: ThreadStack, command: str) -> PythonStack:
    frames, numbers = [], []
    for raw in thread.frames:
        frames.append(frame := as_frame(raw, command))
        roles = roles_of_call(raw.file_end or raw.file, raw.function)
        is_index = CodeRole.NUMBERS_ITS_CHILDREN in roles
        numbers += [
            Number(bare_name(raw.function), *each, frame.user, is_index) for each in raw.numbers
        ]
    tasks = {task.id: _levels(task.frames, command) for task in thread.tasks}
    kept = {task: levels for task, levels in tasks.items() if not _is_background(levels)}
    has_own_task = any(level.user for levels in kept.values() for level in levels)
    return PythonStack(
        seen=thread,
        frames=tuple(frames),
        levels=_levels(thread.frames, command),
        tasks=kept,
        roles=code_roles(frames),
        numbers=tuple(numbers[:_MAX_NUMBERS]),
        runs_a_sidecar=len(kept) < len(tasks) and not has_own_task,
    )


def read_threads(stack: Stack, command: str) -> list[tuple[int | None, PythonStack]]:
    """Each with its tid. `command` is the process's command line."""
    return [(thread.tid, _read_thread(thread, command)) for thread in stack.threads]


def sets_alarm(stack: Stack, command: str) -> bool:
    return any(is_user_file(file, command) for file in stack.alarm_files)
