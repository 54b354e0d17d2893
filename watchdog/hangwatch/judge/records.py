"""What is remembered of one process and its threads."""

import math
from dataclasses import dataclass, field

from hangwatch.incident.model import Frame
from hangwatch.judge.progress.activity import Activity
from hangwatch.judge.stacks import Number, PythonStack
from hangwatch.libraries.matching import WaitMatch, program_of, thread_traits
from hangwatch.libraries.pytest import TEST_VARIABLE
from hangwatch.libraries.rules import INFRASTRUCTURE, CodeRole, Program, ThreadTrait
from hangwatch.libraries.watchers import own_arguments
from hangwatch.observe.inside_model import PytestState
from hangwatch.observe.model import (
    Exit,
    ProcessSample,
    Recorder,
    Resource,
    ThreadSample,
    Trace,
)

NEVER = -math.inf
MAX_REMEMBERED_PLACES = 1024

Times = dict[Activity, float]


@dataclass
class Stay:
    """A thread seen at one `place` ever since `since`."""

    place: object
    since: float


@dataclass(eq=False)
class ThreadHistory:
    """One thread. Times are on the job's clock.

    `last` has the last time of each activity. `line` is how long it has been seen at one line
    with the same locals, and `loop` in one function. `places`, `deeds` and `visited` hold
    checksums of the lines that it waited on, what it changed or sent, and the paths that it tried.
    `awaited_files` has when it was first seen waiting for each file, and `rested_at` is when it
    was last seen in any other sleep. `disturbed` is set while our own pause explains its waking,
    and `is_cut` for a Python thread whose stack a limit has left out.
    """

    sample: ThreadSample
    first_seen: float
    last: Times = field(default_factory=dict)
    woke_at: float = NEVER
    awake_after: float = NEVER
    stack: PythonStack | None = None
    python_match: WaitMatch | None = None
    housekeeping: bool = False
    line: Stay | None = None
    loop: Stay | None = None
    places: set[int] = field(default_factory=set)
    native: PythonStack | None = None
    native_match: WaitMatch | None = None
    traces: list[Trace] = field(default_factory=list)
    deeds: set[int] = field(default_factory=set)
    visited: set[int] = field(default_factory=set)
    awaited_files: dict[str, float] = field(default_factory=dict)
    rested_at: float = NEVER
    traced_at: float = NEVER
    disturbed: bool = False
    is_cut: bool = False

    @property
    def name(self) -> str:
        return (self.stack and self.stack.name) or self.sample.name

    @property
    def frames(self) -> tuple[Frame, ...]:
        return self.stack.frames if self.stack else ()

    @property
    def roles(self) -> frozenset[CodeRole]:
        return self.stack.roles if self.stack else frozenset()

    @property
    def traits(self) -> ThreadTrait:
        return thread_traits(self.sample.name)

    @property
    def user_frame(self) -> Frame | None:
        return next((frame for frame in self.frames if frame.user), None)

    @property
    def shape(self) -> tuple[tuple[str, int | None], ...]:
        return tuple((frame.file, frame.line) for frame in self.frames)


@dataclass(eq=False)
class ProcessHistory:
    """`milestone` is the last sure sign of progress that no thread carries, such as a beat.

    `released_at` is when hangwatch last ended something that it may have been waiting for.
    """

    sample: ProcessSample
    first_seen: float
    threads: dict[int, ThreadHistory] = field(default_factory=dict)
    most_threads: int = 0
    most_threads_at: float = NEVER
    milestone: float = NEVER
    released_at: float = NEVER
    gpu_busy_at: float = NEVER
    exit: Exit | None = None
    exited_at: float = math.inf
    test: str | None = None
    stage: object = None
    attempt: object = None
    stage_since: float = NEVER
    stage_tick: int | None = None
    test_since: float = NEVER
    has_run_tests: bool = False
    beat_at: float = NEVER
    sections: dict[int, float] = field(default_factory=dict)
    joined_group: bool = False
    sets_alarm: bool = False
    numbers: tuple[Number, ...] = ()
    stack_error: str | None = None
    looked_at: float = NEVER
    native_at: float = NEVER
    native_error: str | None = None
    surveyed_at: float = NEVER
    resources: dict[str, Resource] = field(default_factory=dict)
    recorder: Recorder | None = None

    @property
    def pid(self) -> int:
        return self.sample.pid

    @property
    def start(self) -> int:
        return self.sample.start

    @property
    def alive(self) -> bool:
        return self.exit is None

    @property
    def is_private(self) -> bool:
        """Whether nothing may be said of it to the job's user."""
        return self.sample.unseen == "private"

    @property
    def argv(self) -> tuple[str, ...]:
        return self.sample.argv or (self.sample.name,)

    @property
    def command(self) -> str:
        return " ".join(self.sample.argv) or self.sample.name

    @property
    def program(self) -> Program | None:
        return program_of(self.argv, forked=self.sample.forked)

    @property
    def is_fork_server(self) -> bool:
        return self.program is Program.FORK_SERVER

    @property
    def is_infrastructure(self) -> bool:
        return self.program in INFRASTRUCTURE

    @property
    def hangwatch_command(self) -> str | None:
        """Its subcommand, if it is another hangwatch."""
        arguments = own_arguments(self.argv) if self.sample.python else None
        return arguments[0] if arguments else None

    @property
    def roles(self) -> frozenset[CodeRole]:
        """Those of its main thread."""
        return main.roles if (main := self.main) else frozenset()

    @property
    def pytest_state(self) -> PytestState | None:
        return self.sample.heartbeat.pytest if self.sample.heartbeat else None

    @property
    def is_in_setup(self) -> bool:
        return self.sample.variables.get(TEST_VARIABLE, "").endswith(" (setup)")

    @property
    def main(self) -> ThreadHistory | None:
        """The thread that does the process's work, which is nearly always the first."""
        first = self.threads.get(self.pid) or next(iter(self.threads.values()), None)
        if first and first.python_match and (role := first.python_match.rule.work_is_in):
            return next((t for t in self.threads.values() if role in t.roles), first)
        return first

    @property
    def has_moved(self) -> bool:
        """Whether its stack may have changed since it was read."""
        watched = (t for t in self.threads.values() if t.stack or t is self.main or not t.line)
        return self.looked_at == NEVER or any(
            max(t.woke_at, t.first_seen) > self.looked_at and not t.housekeeping for t in watched
        )


def alike_key(thread: ThreadHistory) -> object:
    """Equal for threads that are blocked in the same way."""
    blocked = thread.sample.blocked
    return thread.shape, blocked and blocked.call


def is_housekeeping(thread: ThreadHistory) -> bool:
    if thread.stack is None:
        return ThreadTrait.BACKGROUND in thread.traits
    is_main = thread.name == "MainThread" or thread.user_frame is not None
    return not is_main and CodeRole.BACKGROUND in thread.roles
