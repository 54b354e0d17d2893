"""What is remembered of one process and its threads."""

import math
from dataclasses import dataclass, field

from hangwatch.incident.model import Frame
from hangwatch.judge import catalogue
from hangwatch.judge.catalogue import Row
from hangwatch.judge.progress.activity import Activity
from hangwatch.observe.model import (
    Exit,
    Number,
    ProcessSample,
    Recorder,
    Resource,
    ThreadSample,
    ThreadStack,
    Trace,
)

NEVER = -math.inf
MAX_REMEMBERED_PLACES = 1024

Times = dict[Activity, float]


@dataclass
class Sighting:
    """A thread seen at one `place` ever since `since`."""

    place: object
    since: float


@dataclass(eq=False)
class ThreadHistory:
    """`visited` adds up that of its traces. `awaited_files` has the time at which it was first
    seen waiting for each, and `rested_at` is when it was last seen in any other sleep.
    `is_cut` is for a Python thread whose stack a limit has left out."""

    sample: ThreadSample
    first_seen: float
    last: Times = field(default_factory=dict)
    woke_at: float = NEVER
    awake_after: float = NEVER
    stack: ThreadStack | None = None
    python_match: tuple[Row, str] | None = None
    housekeeping: bool = False
    line: Sighting | None = None
    loop: Sighting | None = None
    places: set[int] = field(default_factory=set)
    native: ThreadStack | None = None
    native_match: tuple[Row, str] | None = None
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
    def alive(self) -> bool:
        return self.exit is None

    @property
    def is_private(self) -> bool:
        """Whether nothing may be said of it to the job's user."""
        return self.sample.unseen == "private"

    @property
    def command(self) -> str:
        return " ".join(self.sample.argv) or self.sample.name

    @property
    def is_in_setup(self) -> bool:
        return self.sample.variables.get("PYTEST_CURRENT_TEST", "").endswith(" (setup)")

    @property
    def main(self) -> ThreadHistory | None:
        """The thread that does the process's work. Old xdist runs tests outside the first one."""
        first = self.threads.get(self.pid) or next(iter(self.threads.values()), None)
        if first and first.python_match and first.python_match[0].name == "idle-execnet":
            for thread in self.threads.values():
                if any(frame.function.endswith("pytest_runtestloop") for frame in thread.frames):
                    return thread
        return first

    @property
    def has_moved(self) -> bool:
        """Whether its stack may have changed since it was read."""
        watched = (t for t in self.threads.values() if t.stack or t is self.main or not t.line)
        return self.looked_at == NEVER or any(
            max(t.woke_at, t.first_seen) > self.looked_at and not t.housekeeping for t in watched
        )


def alike_key(thread: ThreadHistory) -> object:
    blocked = thread.sample.blocked
    return thread.shape, blocked and blocked.call


def is_housekeeping(thread: ThreadHistory) -> bool:
    if thread.stack is None:
        return bool(catalogue.HOUSEKEEPING_THREADS.fullmatch(thread.sample.name))
    places = (f"{frame.file}:{catalogue.bare_name(frame)}" for frame in thread.frames)
    is_main = thread.name == "MainThread" or thread.user_frame is not None
    return not is_main and any(map(catalogue.HOUSEKEEPING_FRAMES.search, places))
