"""Observations of where threads and tasks stand: stacks, glimpses and native samples."""

from hangwatch.cpython.model import Branch, FrameState, Position, Transfer
from hangwatch.libraries.primitives import AwaitKind
from hangwatch.linux.model import Observation


class StackFrame(Observation, frozen=True, kw_only=True):
    """One call. `numbers` are the few locals that may be a rank or a world size. `source` is
    missing for installed files. If `file` is cut short, `file_end` is the end of its path."""

    function: str
    file: str
    file_end: str | None = None
    line: int | None = None
    native: bool = False
    source: str | None = None
    numbers: tuple[tuple[str, int], ...] = ()
    state: FrameState | None = None
    positions: tuple[Position, ...] = ()
    branches: tuple[Branch, ...] = ()


class Awaited(Observation, frozen=True, kw_only=True):
    """The object that a thread or task waits for, and the `name` that its source has for it.

    `owner` is the thread that a lock names. It `needs_one` of its `tasks` to finish, or else all.
    `target` is a descriptor's, and `child` a pid as the process knows it. A queue's item
    `is_given_back` if the function that takes it goes on to put one.
    """

    kind: AwaitKind
    id: int = 0
    name: str | None = None
    owner: int | None = None
    is_owner_gone: bool = False
    tasks: tuple[int, ...] = ()
    needs_one: bool = False
    is_given_back: bool = False
    target: str | None = None
    child: int | None = None


class Hold(Observation, frozen=True, kw_only=True):
    """An awaited lock, taken `at` a line of the frame that is `depth` from the innermost."""

    id: int
    at: StackFrame
    depth: int = 0
    name: str | None = None
    is_in_a_generator: bool = False


class Ties(Observation, frozen=True, kw_only=True):
    """`uses` are the awaited queues, events and futures that a task's variables lead to."""

    awaits: Awaited | None = None
    holds: tuple[Hold, ...] = ()
    uses: tuple[int, ...] = ()
    is_partial: bool = False


class Task(Observation, frozen=True, kw_only=True):
    """An asyncio task's chain of awaits, innermost frame first.

    It `is_root` if its loop runs until it ends. `connection` is the socket that it was started for.
    """

    id: int
    frames: tuple[StackFrame, ...]
    ties: Ties = Ties()
    is_root: bool = False
    is_running: bool = False
    connection: str | None = None


class FailedTask(Observation, frozen=True, kw_only=True):
    """`frames` are its traceback, innermost first, and `uses` is as in `Ties`."""

    error: str
    frames: tuple[StackFrame, ...] = ()
    uses: tuple[int, ...] = ()


class ThreadStack(Observation, frozen=True, kw_only=True):
    """A Python thread, innermost frame first.

    `timeout` is the value of the innermost `timedelta` named timeout, and `joins` the thread that
    this one is joining. It `has_state` if its loops were read. It `is_moving` if it went from one
    instruction, its `offset`, to another during the look, and is `in_unknown_code` if it has called
    native code of which nothing is known. `calls` are the known native functions that it may be in,
    and `callee` is the one that it is in, if that is a known wait. It `resumes` if it is in one of
    CPython's own calls that go on after EINTR. `entries` are the places of the frames that a native
    library may have called. `tasks` are some of the `task_count` in its event loop's process.
    """

    tid: int | None
    name: str | None
    frames: tuple[StackFrame, ...]
    timeout: float | None = None
    daemon: bool | None = None
    joins: int | None = None
    has_state: bool = False
    is_moving: bool = False
    offset: int = 0
    in_unknown_code: bool = False
    calls: tuple[str, ...] = ()
    callee: str | None = None
    entries: tuple[int, ...] = ()
    resumes: bool = False
    transfer: Transfer | None = None
    tasks: tuple[Task, ...] = ()
    task_count: int = 0
    failed_tasks: tuple[FailedTask, ...] = ()
    ties: Ties = Ties()
    has_gil: bool = False
    has_ready_callbacks: bool = False


class Stack(Observation, frozen=True, kw_only=True):
    """One process's threads. `cut` has the Python threads that a limit has left out.

    `alarm_files` are the source files that set an alarm, since /proc does not show a pending one.
    """

    pid: int
    native: bool = False
    threads: tuple[ThreadStack, ...] = ()
    cut: tuple[int, ...] = ()
    alarm_files: tuple[str, ...] = ()
    error: str | None = None


class Strand(Observation, frozen=True, kw_only=True):
    """A thread or an asyncio task, innermost frame first. `callee` is the native call it is in."""

    id: int
    frames: tuple[StackFrame, ...]
    is_task: bool = False
    is_asleep: bool = True
    callee: str | None = None


class Printed(Observation, frozen=True, kw_only=True):
    """The end of what Python has `written` to a descriptor, and what it has `held` back."""

    fd: int
    written: str = ""
    held: str = ""


class Glimpse(Observation, frozen=True, kw_only=True):
    """One sample for a process's profile. Its frames have positions and no states."""

    pid: int
    strands: tuple[Strand, ...] = ()
    printed: tuple[Printed, ...] = ()


class NativeStack(Observation, frozen=True, kw_only=True):
    """A thread's native frames at one instant, innermost first, and the address of each.

    `states` are digests of each frame's variables, or 0 where those are not known. It `is_whole`
    if the frames reach the thread's start, or its innermost Python frame.
    """

    frames: tuple[StackFrame, ...] = ()
    addresses: tuple[int, ...] = ()
    states: tuple[int, ...] = ()
    is_whole: bool = False


class Samples(Observation, frozen=True, kw_only=True):
    """A thread at several instants within a moment. There are none if it may not be stopped."""

    pid: int
    tid: int
    stacks: tuple[NativeStack, ...] = ()
