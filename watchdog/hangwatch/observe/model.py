"""Observations: a cheap `Snapshot` of counters, and a closer `Look` at a few processes."""

from typing import Literal

import msgspec

from hangwatch.incident.model import Frame, Gpu
from hangwatch.linux.model import Blocked, DriverFault, Manner, Observation
from hangwatch.observe.inside_model import DeadThread, GroupRecord, Heartbeat, Releaser
from hangwatch.observe.stack_model import Samples, Stack

ProbeKind = Literal["path", "lock", "address", "child"]
Library = Literal["torch", "gpu", "mpi"]
# The job's user may not read the process; we may not read its counters; it is past a limit.
Unseen = Literal["private", "counters", "threads", "descriptors"]

TERMINALS = ("/dev/pts/", "/dev/tty", "/dev/console")
# gVisor's name for a pipe, socket or terminal that was handed into the sandbox.
FROM_THE_HOST = "host:"


class ThreadSample(Observation, frozen=True, kw_only=True):
    """`queued_ns` is time spent runnable without a CPU; `sleeps` counts voluntary switches.

    `storage_bytes` went to or from a disk, by whatever means. It `is_coarse` if its CPU time comes
    in whole ticks of a clock, as under gVisor. It `has_estimated_sleeps` where the kernel counts
    none, and our own stops are then not among them.
    """

    tid: int
    name: str
    state: str
    inner_tid: int = 0
    run_ns: int = 0
    queued_ns: int = 0
    sleeps: int = 0
    read_bytes: int = 0
    read_calls: int = 0
    written_bytes: int = 0
    write_calls: int = 0
    storage_bytes: int = 0
    blocked: Blocked | None = None
    is_coarse: bool = False
    has_estimated_sleeps: bool = False


class ProcessSample(Observation, frozen=True, kw_only=True):
    """One live process.

    `parent` is who started it, as far as is known; `ppid` is whose child it is now. `inner_pid`
    is its number in its own PID namespace. `net_bytes` counts TCP traffic with other processes, and
    `net_moves` the times that a connection was found to have had some. `variables` holds only the
    few that hangwatch knows by name. `unseen` is what is missing.
    It `is_background` if it ignores SIGINT and SIGQUIT, as what a script starts with `&` does.
    """

    pid: int
    start: int
    ppid: int
    parent: int
    name: str
    state: str
    argv: tuple[str, ...] = ()
    uid: int = 0
    inner_pid: int = 0
    forked: bool = False
    python: bool = False
    libraries: tuple[Library, ...] = ()
    variables: dict[str, str] = msgspec.field(default_factory=dict)
    threads: tuple[ThreadSample, ...] = ()
    cpu_ns: int = 0
    faults: int = 0
    children_cpu_ns: int = 0
    children_faults: int = 0
    major_faults: int = 0
    written_bytes: int = 0
    net_bytes: int = 0
    net_moves: int = 0
    memory_bytes: int = 0
    pipes: tuple[str, ...] = ()
    traced: bool = False
    frozen: bool = False
    catches_alarm: bool = False
    is_background: bool = False
    outside: bool = False
    heartbeat: Heartbeat | None = None
    gpus: tuple[Gpu, ...] = ()
    unseen: Unseen | None = None


class Exit(Observation, frozen=True, kw_only=True):
    """`code` is negative for a signal, and None where the kernel does not tell.

    `raised_at` is the traceback of `last_error`, innermost frame first.
    """

    pid: int
    code: int | None = None
    last_error: str | None = None
    raised_at: tuple[Frame, ...] = ()


class Pulse(Observation, frozen=True, kw_only=True):
    """A process that has run, and was not sampled. `run_ns` is by thread.

    It `is_awake` if its first thread does not sleep.
    """

    pid: int
    is_awake: bool = False
    run_ns: dict[int, int] = msgspec.field(default_factory=dict)
    heartbeat: Heartbeat | None = None


class Snapshot(Observation, frozen=True, kw_only=True, tag=True):
    """A job at `time` (monotonic seconds). `stdin` is the target of the job's standard input.

    A process whose `start` is above `tick` was born after all of this had been read. If it
    `is_partial`, the job has the same processes as before, and only some of them were sampled.
    """

    time: float
    tick: int | None = None
    root: int
    stdin: str | None = None
    processes: tuple[ProcessSample, ...] = ()
    exits: tuple[Exit, ...] = ()
    driver: DriverFault | None = None
    is_partial: bool = False
    pulses: tuple[Pulse, ...] = ()


class FoundCall(Observation, frozen=True, kw_only=True):
    """What a stop found a thread asleep in. A write `has_moved` data since the last stop."""

    pid: int
    tid: int
    blocked: Blocked
    has_moved: bool = False


class Probe(Observation, frozen=True, kw_only=True):
    """Something that a polling thread tried: a path, a lock, an address or a child's exit.

    A path `is_taken` if the thread tried to create it, and found it there.
    """

    kind: ProbeKind
    target: str
    succeeded: bool
    count: int = 1
    is_taken: bool = False


class Line(Observation, frozen=True, kw_only=True):
    """A line that was written, as digests: of all but its times, and of all but its numbers.

    It `is_output` if it went to the standard output or error, and its `text` is kept only if
    that is the job's log.
    """

    digest: int
    wording: int
    is_output: bool = False
    text: str | None = None


class Trace(Observation, frozen=True, kw_only=True):
    """A few turns of a thread's loop, in which it made `calls` system calls that moved anything.

    `streamed_bytes` came from files already open, and `failed_children` ended with an error. Only
    digests are kept of the paths `visited` and `changed`, and of the data `sent` and `received` on
    sockets or `piped` to it. The connections that it `accepted` are not among its calls.
    """

    pid: int
    tid: int
    calls: int = 0
    probes: tuple[Probe, ...] = ()
    socket_bytes: int = 0
    streamed_bytes: int = 0
    failed_children: int = 0
    accepted: int = 0
    sent: tuple[int, ...] = ()
    received: tuple[int, ...] = ()
    piped: tuple[int, ...] = ()
    visited: tuple[int, ...] = ()
    changed: tuple[int, ...] = ()
    lines: tuple[Line, ...] = ()


class Resource(Observation, frozen=True, kw_only=True):
    """Who else has a pipe, socket or file that process `pid` waits on.

    A socket's peers are both `readers` and `writers`. `lockers` hold a kernel lock on the file,
    or are named inside it. `age` is the time since the file changed, None if it does not exist
    or is neither a lock nor polled. A `connected` socket has a peer, whether or not it is seen.
    A terminal's `readers` hold its master. Where the kernel shows no locks, `openers` has a pid for
    each descriptor that could hold one.
    """

    pid: int
    name: str
    readers: tuple[int, ...] = ()
    writers: tuple[int, ...] = ()
    lockers: tuple[int, ...] = ()
    openers: tuple[int, ...] = ()
    age: float | None = None
    address: str | None = None
    listening: bool = False
    remote: bool = False
    connected: bool = False


class Recorder(Observation, frozen=True, kw_only=True):
    """`idle_seconds` have passed since its GPU last completed a collective."""

    pid: int
    groups: tuple[GroupRecord, ...] = ()
    idle_seconds: float | None = None
    error: str | None = None


class Request(Observation, frozen=True, kw_only=True):
    """What the judge wants looked at. `native`, `calls`, `samples` and `traces` may stop a thread.

    `calls` are sleepers whose system call only a stop shows. `manners` has, by tid, the threads
    that may be stopped other than carefully. `survey` asks who holds what these processes wait on,
    and `absent_peers` for ranks on this machine, outside the job, that share their rendezvous.
    """

    stacks: tuple[int, ...] = ()
    native: tuple[int, ...] = ()
    samples: tuple[tuple[int, int], ...] = ()
    traces: tuple[tuple[int, int], ...] = ()
    calls: tuple[tuple[int, int], ...] = ()
    manners: tuple[tuple[int, Manner], ...] = ()
    survey: tuple[int, ...] = ()
    absent_peers: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return any((self.stacks, self.native, self.samples, self.traces, self.calls, self.survey))


class Look(Observation, frozen=True, kw_only=True, tag=True):
    """The answer to a `Request`."""

    request: Request
    stacks: tuple[Stack, ...] = ()
    samples: tuple[Samples, ...] = ()
    traces: tuple[Trace, ...] = ()
    calls: tuple[FoundCall, ...] = ()
    resources: tuple[Resource, ...] = ()
    recorders: tuple[Recorder, ...] = ()
    dead_threads: tuple[DeadThread, ...] = ()
    releasers: tuple[Releaser, ...] = ()
    outside_ranks: tuple[int, ...] = ()
    strays: tuple[int, ...] = ()
    job_ancestors: tuple[int, ...] = ()
