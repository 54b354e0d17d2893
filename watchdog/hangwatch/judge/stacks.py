"""What a dump means: which frames are the user's, and which threads may release the first one."""

from dataclasses import dataclass
from typing import NamedTuple

from hangwatch.incident.model import Frame
from hangwatch.libraries.matching import bare_name, code_roles, is_user_file, roles_of_call
from hangwatch.libraries.rules import CodeRole
from hangwatch.observe.model import Stack, StackFrame, ThreadStack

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
    """One thread, innermost frame first. `timeout`, `daemon` and `joins` are as in `ThreadStack`.

    `digest` changes with the locals of user code, and with an executor's task. `feeders` are the
    threads that refer to what this one waits on.
    """

    name: str | None
    frames: tuple[Frame, ...]
    roles: frozenset[CodeRole]
    digest: int
    numbers: tuple[Number, ...]
    timeout: float | None
    daemon: bool | None
    joins: int | None
    feeders: tuple[int, ...]


def _is_user_code(frame: StackFrame, command: str) -> bool:
    return not frame.native and is_user_file(frame.file_end or frame.file, command)


def _feeders(waiter: ThreadStack, stack: Stack, command: str) -> tuple[int, ...]:
    """Threads whose user code holds the object that `waiter` waits on, or names it."""
    depth = next((at for at, f in enumerate(waiter.frames) if _is_user_code(f, command)), None)
    if depth is None:
        return ()
    call, awaited = waiter.frames[depth], waiter.frames[depth - 1].receiver if depth else 0
    names = set(call.awaited_names)
    return tuple(
        other.tid
        for other in stack.threads
        if other is not waiter and other.tid
        if any(
            call.checks_threads or awaited in frame.holds or not names.isdisjoint(frame.mentions)
            for frame in other.frames
            if _is_user_code(frame, command)
        )
    )


def _read_thread(thread: ThreadStack, stack: Stack, command: str) -> PythonStack:
    frames, numbers, digest = [], [], 0
    for raw in thread.frames:
        user = _is_user_code(raw, command)
        roles = roles_of_call(raw.file_end or raw.file, raw.function)
        frames.append(
            Frame(
                function=raw.function,
                file=raw.file,
                line=raw.line,
                native=raw.native,
                user=user,
                source=raw.source if user else None,
            )
        )
        digest += raw.digest if user or CodeRole.HOLDS_A_TASK in roles else 0
        is_index = CodeRole.NUMBERS_ITS_CHILDREN in roles
        numbers += [Number(bare_name(raw.function), *each, user, is_index) for each in raw.numbers]
    return PythonStack(
        name=thread.name,
        frames=tuple(frames),
        roles=code_roles(frames),
        digest=digest,
        numbers=tuple(numbers[:_MAX_NUMBERS]),
        timeout=thread.timeout,
        daemon=thread.daemon,
        joins=thread.joins,
        feeders=_feeders(thread, stack, command) if thread.tid == stack.pid else (),
    )


def read_threads(stack: Stack, command: str) -> list[tuple[int | None, PythonStack]]:
    """Each with its tid. `command` is the process's command line."""
    return [(thread.tid, _read_thread(thread, stack, command)) for thread in stack.threads]


def sets_alarm(stack: Stack, command: str) -> bool:
    return any(is_user_file(file, command) for file in stack.alarm_files)
