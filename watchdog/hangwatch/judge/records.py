"""What is remembered of one process and its threads."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from hangwatch.incident.model import Frame
from hangwatch.judge.progress.activity import Activity
from hangwatch.judge.progress.signs.course import Course
from hangwatch.judge.progress.signs.deeds import NewDeeds
from hangwatch.judge.progress.signs.reading import Seen
from hangwatch.judge.progress.signs.states import Spin
from hangwatch.judge.progress.signs.trail import Trail
from hangwatch.judge.spinning import Sampled
from hangwatch.judge.stacks import Number, PythonStack
from hangwatch.libraries.matching import WaitMatch, program_of, thread_traits
from hangwatch.libraries.pytest import TEST_VARIABLE
from hangwatch.libraries.rules import INFRASTRUCTURE, CodeRole, Program, ThreadTrait
from hangwatch.libraries.watchers import own_arguments
from hangwatch.linux.model import Blocked
from hangwatch.observe.inside_model import DeadThread, PytestState, Releaser
from hangwatch.observe.model import (
    Exit,
    ProcessSample,
    Recorder,
    Resource,
    ThreadSample,
    Trace,
)

NEVER = -math.inf
# A polling loop is seen asleep, and wakes, at least once in this many seconds.
LONGEST_TURN = 4.0

_ADVANCES = (
    Activity.FIRST_LOOK, Activity.NEW_PLACE, Activity.COUNTDOWN, Activity.EXIT_TEST,
    Activity.TAKEN, Activity.RECEIVED,
)  # fmt: skip
_BUSY = (Activity.COMPUTE, Activity.BUSY)
_BUSY_SECONDS = 3.0

Times = dict[Activity, float]


class Felt(NamedTuple):
    """A thread's CPU time, by the last pulse that found it to have run."""

    run_ns: int
    at: float


@dataclass
class Stay:
    """A thread seen at one `place` ever since `since`."""

    place: object
    since: float


@dataclass(eq=False)
class ThreadHistory:
    """One thread. Times are on the job's clock.

    `last` has the last time of each activity. `line` is how long it has been seen at one line
    in the same state, and `loop` in one function. `course` and `deeds` remember its states and its
    traces. `awaited_files` has when it was first seen waiting for each file, and `rested_at` when
    it was last seen in any other sleep, `rested_in`. `disturbed` is set while our own pause
    explains its waking, and `is_cut` for a Python thread whose stack a limit has left out.
    `stirred_at` is when its samples last showed it at work, or in another wait. `called_at` is when
    it was last stopped to see its system call, and `recent` has its last few coarse samples,
    each with the seconds until the next. It is `felt` if it has run since its `sample`.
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
    course: Course = field(default_factory=Course)
    native: PythonStack | None = None
    dumped_match: WaitMatch | None = None
    sampled: Sampled | None = None
    sampled_at: float = NEVER
    stirred_at: float = NEVER
    traces: list[Trace] = field(default_factory=list)
    deeds: NewDeeds = field(default_factory=NewDeeds)
    awaited_files: dict[str, float] = field(default_factory=dict)
    rested_at: float = NEVER
    rested_in: Blocked | None = None
    traced_at: float = NEVER
    called_at: float = NEVER
    felt: Felt | None = None
    recent: list[tuple[float, ThreadSample]] = field(default_factory=list)
    disturbed: bool = False
    is_cut: bool = False
    is_relaying: bool = False

    def feel(self, run_ns: int, now: float) -> None:
        if run_ns != (self.felt or self.sample).run_ns:
            self.felt = Felt(run_ns, now)

    @property
    def ran_at(self) -> float:
        return self.felt.at if self.felt else max(self.woke_at, self.first_seen)

    @property
    def has_state(self) -> bool:
        return self.stack is not None and self.stack.seen.has_state

    @property
    def is_in_native_code(self) -> bool:
        return self.stack is not None and self.stack.seen.in_unknown_code

    @property
    def native_match(self) -> WaitMatch | None:
        """Samples say more than py-spy's one instant."""
        return self.sampled.match if self.sampled and self.sampled.frames else self.dumped_match

    @property
    def still_since(self) -> float:
        """Since when nothing has shown it anywhere else, or in another state."""
        since = max(self.first_seen, self.stirred_at)
        if self.frames and self.line:
            return max(since, self.line.since, self.last.get(Activity.NEW_STATE, NEVER))
        return since

    @property
    def advanced_at(self) -> float:
        """When its stack last showed more than another turn of a loop that waits."""
        return max(self.last.get(kind, NEVER) for kind in _ADVANCES)

    @property
    def spin(self) -> Spin | None:
        return self.course.spin if self.has_state else None

    def is_busy(self, now: float) -> bool:
        return any(now - self.last.get(kind, NEVER) < _BUSY_SECONDS for kind in _BUSY)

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
    def own_frames(self) -> tuple[Frame, ...]:
        """The user's, in any language, innermost first."""
        frames = self.native.frames if self.native else self.frames
        return tuple(frame for frame in frames if frame.user)

    @property
    def own_frame(self) -> Frame | None:
        """As `user_frame`, but it may be in native code or in a shell's script."""
        return next(iter(self.own_frames), None)

    @property
    def shape(self) -> tuple[tuple[str, int | None], ...]:
        return tuple((frame.file, frame.line) for frame in self.frames)


@dataclass(eq=False)
class ProcessHistory:
    """`marks` has the last time of each sign of progress that no thread carries, such as a beat.

    `read_at` is the time of its `sample`, on the job's clock and on the monotonic one.
    `trail` is how far its user's loops were seen to get.
    `released_at` is when hangwatch last ended something that it may have been waiting for.
    """

    sample: ProcessSample
    first_seen: float
    read_at: tuple[float, float] = (NEVER, NEVER)
    threads: dict[int, ThreadHistory] = field(default_factory=dict)
    marks: Times = field(default_factory=dict)
    places: Seen = field(default_factory=Seen)
    trail: Trail = field(default_factory=Trail)
    deeds: NewDeeds = field(default_factory=NewDeeds)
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
    dead_threads: tuple[DeadThread, ...] = ()
    releasers: tuple[Releaser, ...] = ()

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
    def may_spin(self) -> bool:
        """Whether it has loaded a library that waits at full CPU."""
        return "gpu" in self.sample.libraries or "mpi" in self.sample.libraries

    @property
    def in_backward(self) -> list[ThreadHistory]:
        """The autograd threads that have work. An idle one sleeps, with no Python frame."""
        return [
            thread
            for thread in self.threads.values()
            if ThreadTrait.RUNS_BACKWARD in thread.traits
            if thread.frames or not thread.sample.blocked or thread.sample.blocked.call != "futex"
        ]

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

    def deeds_of(self, thread: ThreadHistory) -> NewDeeds:
        """A runtime such as Go's does one loop's work in any of its threads."""
        return thread.deeds if self.sample.python else self.deeds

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
    # A fork keeps the name and the frames of the thread that made it.
    is_main = thread.name == "MainThread" or CodeRole.MULTIPROCESSING_CHILD in thread.roles
    return not (is_main or thread.user_frame) and CodeRole.BACKGROUND in thread.roles
