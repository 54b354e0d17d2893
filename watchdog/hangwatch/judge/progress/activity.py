"""What a thread did between two samples or looks. `standards` says what is progress."""

import enum
import math

from hangwatch.durations import parse_duration
from hangwatch.linux.model import Blocked
from hangwatch.observe.model import ProcessSample, ThreadSample

# A polling loop spends some 0.1 ms each time it wakes, however often that is; work spends more.
BURST_NS = 2_000_000
LIGHT_CPU_NS = 5_000_000
# A coarse clock gives a whole tick of 10 ms to whoever is awake as it ticks, so its rates are taken
# over a longer time, and from a few ticks on.
COARSE_CPU_NS = 30_000_000
COARSE_SECONDS = 2.0
COMPUTE_SHARE = 0.03
BUSY_SHARE = 0.2
SATURATED_SHARE = 0.5
CHILDREN_COMPUTE_SHARE = 0.2
STARVED_NS = 100_000_000
# Logs and keep-alives are small and slow; data is not.
BULK_BYTES = 4096
BULK_CALL_BYTES = 1024
BULK_BYTES_PER_SECOND = 2048
# A synced log line costs the disk a few blocks, so this is far more than BULK_BYTES.
_STORAGE_BYTES = 1 << 20
# A call to a dead file server also wakes now and then, to try again.
_STORAGE_WAKES_PER_SECOND = 4
_WAKEUP_TOKEN_BYTES = 8
_SLOW_STARTS_NS = 300_000_000
_GPU_MEMORY_PERCENT = 5
_EVENT_CALLS = ("futex", "read", "write", "poll", "accept", "flock")


class Activity(enum.Enum):
    """The most telling come first. `explain.signs` has the words for each."""

    HELD = enum.auto()  # The clock stands still for it.
    BEAT = enum.auto()
    NEXT_TEST = enum.auto()
    EXITED = enum.auto()
    COLLECTIVE = enum.auto()  # Its GPU completed one.
    GPU = enum.auto()

    # From a Python thread's states.
    COUNTDOWN = enum.auto()
    EXIT_TEST = enum.auto()
    TAKEN = enum.auto()
    RECEIVED = enum.auto()
    NEW_STATE = enum.auto()
    NEW_PLACE = enum.auto()
    SIDESTEP = enum.auto()  # A new place, which holds only until the next look.

    # From a trace.
    CHANGED_FILES = enum.auto()
    SOUGHT_FILES = enum.auto()
    STREAMED = enum.auto()
    ANSWERED = enum.auto()
    SENT = enum.auto()
    PRINTED = enum.auto()
    LOGGED = enum.auto()

    # From counters.
    BULK = enum.auto()
    BULK_READ = enum.auto()  # Apart from other bulk data, since a poll may reread a large file.
    COMPUTE = enum.auto()  # It used half a core, or would have if it had been given one.
    BUSY = enum.auto()
    SOME_CPU = enum.auto()
    CHILDREN_COMPUTE = enum.auto()
    DRAINED = enum.auto()  # A reader took what it was blocked in writing.
    FILES = enum.auto()
    CHILDREN = enum.auto()  # It ran a child process.
    WRITE = enum.auto()
    READ = enum.auto()
    NETWORK = enum.auto()
    LIGHT_CPU = enum.auto()
    WOKEN = enum.auto()  # By an event, and not by a timeout.

    FIRST_LOOK = enum.auto()  # It ran before its state was first read, and may have advanced.
    STARTED = enum.auto()


CPU = frozenset({Activity.COMPUTE, Activity.BUSY, Activity.SOME_CPU})
BULK = frozenset({Activity.BULK, Activity.BULK_READ})
HEAVY = BULK | {Activity.COMPUTE, Activity.BUSY, Activity.CHILDREN_COMPUTE}
# A polling loop does all of these too.
LIGHT = frozenset({
    Activity.FILES, Activity.CHILDREN, Activity.WRITE, Activity.READ, Activity.NETWORK,
    Activity.LIGHT_CPU, Activity.WOKEN,
})  # fmt: skip
DECLARED = frozenset({Activity.BEAT, Activity.NEXT_TEST})
# No closer look can show these to be noise.
PROVEN = frozenset({
    Activity.COUNTDOWN, Activity.EXIT_TEST, Activity.TAKEN, Activity.RECEIVED, Activity.NEW_PLACE,
    Activity.CHANGED_FILES, Activity.SOUGHT_FILES, Activity.STREAMED, Activity.ANSWERED,
    Activity.SENT, Activity.PRINTED, Activity.LOGGED,
})  # fmt: skip


def has_run(before: ThreadSample, after: ThreadSample) -> bool:
    return after.run_ns != before.run_ns or after.sleeps != before.sleeps


def cpu_activity(before: ThreadSample, after: ThreadSample, seconds: float) -> set[Activity]:
    ran, queued = after.run_ns - before.run_ns, after.queued_ns - before.queued_ns
    sleeps = after.sleeps - before.sleeps
    never_slept = before.state == after.state == "R" and sleeps == 0 and not after.is_coarse
    is_starved = queued >= max(STARVED_NS * max(sleeps, 1), SATURATED_SHARE * seconds * 1e9)
    if never_slept or is_starved or ran >= SATURATED_SHARE * seconds * 1e9:
        return {Activity.COMPUTE}
    if ran < max(BURST_NS * sleeps, COARSE_CPU_NS if after.is_coarse else LIGHT_CPU_NS):
        return set()
    if ran >= BUSY_SHARE * seconds * 1e9:
        return {Activity.BUSY}
    return {Activity.SOME_CPU if ran >= COMPUTE_SHARE * seconds * 1e9 else Activity.LIGHT_CPU}


def is_bulk(size: int, calls: int, seconds: float) -> bool:
    """`seconds` is the time since the last transfer, since buffered logs come in rare blocks."""
    return size >= max(BULK_BYTES, BULK_CALL_BYTES * calls, BULK_BYTES_PER_SECOND * seconds)


def transfers(before: ThreadSample, after: ThreadSample) -> list[tuple[Activity, int, int]]:
    """The bytes and calls in each direction. An event loop's wakeup tokens are not data."""
    counts = (
        (Activity.READ, after.read_bytes - before.read_bytes, after.read_calls - before.read_calls),
        (
            Activity.WRITE,
            after.written_bytes - before.written_bytes,
            after.write_calls - before.write_calls,
        ),
    )
    in_event_loop = after.blocked is not None and "anon_inode:[eventfd]" in after.blocked.reads
    # A token that it writes comes back to it, unlike a short line that it prints.
    tokens = after.read_bytes - before.read_bytes if in_event_loop else 0
    return [
        (kind, size, calls)
        for kind, size, calls in counts
        if size > min(_WAKEUP_TOKEN_BYTES * calls, tokens)
    ]


def waits_for_storage(thread: ThreadSample) -> bool:
    """Waits for a disk or NFS are uninterruptible; those for FUSE are known only by their call."""
    call = thread.blocked.call if thread.blocked else None
    return thread.state == "D" or call in ("file", "open")


def waits_on_a_socket(thread: ThreadSample) -> bool:
    names = (*thread.blocked.reads, *thread.blocked.writes) if thread.blocked else ()
    return any(name.startswith("socket:") for name in names)


def storage_activity(before: ThreadSample, after: ThreadSample, seconds: float) -> set[Activity]:
    """Deleting, listing, syncing and asynchronous I/O take little CPU, and no read or write."""
    calls = after.read_calls + after.write_calls - before.read_calls - before.write_calls
    if after.storage_bytes - before.storage_bytes >= _STORAGE_BYTES * max(seconds, calls, 1):
        return {Activity.BULK}
    # Whoever is seen in any other sleep has time to spare, and may only be polling.
    asleep = [sample for sample in (before, after) if sample.blocked or sample.state == "D"]
    if not asleep or not all(map(waits_for_storage, asleep)):
        return set()
    paths = {sample.blocked.path for sample in asleep if sample.blocked} - {None}
    enough = 1 if len(paths) > 1 else _STORAGE_WAKES_PER_SECOND * max(seconds, 1)
    return {Activity.FILES} if after.sleeps - before.sleeps >= enough else set()


def was_woken(before: ThreadSample, after: ThreadSample, seconds: float, asleep: float) -> bool:
    """Whether the thread woke more than its own timeout explains, so that something reached it.

    This is the only trace of traffic on a Unix socket. `asleep` is the longest that the earlier
    sleep can have lasted.
    """
    wakes, old, new = after.sleeps - before.sleeps, before.blocked, after.blocked
    if wakes <= 0 or old is None or new is None:
        return False
    if new.is_unseen:
        return True
    if old.call not in _EVENT_CALLS or new.call not in _EVENT_CALLS or not old.timeout_known:
        return False
    if old.timeout is None:
        return new.timeout is None or new.timeout > seconds
    if old.absolute:
        return old.timeout > 2 * seconds
    return old.timeout > 2 * asleep or (
        old.timeout > 0.05 and wakes > 4 * seconds / old.timeout + 4
    )


def was_drained(before: ThreadSample, after: ThreadSample, seconds: float, asleep: float) -> bool:
    """One long send to a slow reader changes no state, and on a Unix socket no counter."""
    old, new = before.blocked, after.blocked
    is_writing = old and new and old.writes and old.writes == new.writes and not new.reads
    return bool(is_writing) and was_woken(before, after, seconds, asleep)


def moves_gpu_memory(process: ProcessSample) -> bool:
    """A kernel that waits reads as full utilisation too, but leaves the memory alone."""
    return any((gpu.memory_utilisation or 0) >= _GPU_MEMORY_PERCENT for gpu in process.gpus)


def relayed_pipes(blocked: Blocked | None) -> set[str]:
    return {name for name in blocked.reads if name.startswith("pipe:")} if blocked else set()


def _only_slept(nap: ProcessSample, faults: int, seconds: float) -> bool:
    """Whether `sleep` alone explains the page faults of a shell's finished children."""
    try:
        naps = math.ceil(seconds / parse_duration(nap.argv[-1]))
    except (ValueError, IndexError, ZeroDivisionError):
        naps = 1
    return not nap.faults or faults <= 1.8 * nap.faults * naps


def is_more_than_starting(process: ProcessSample, cpu_ns: int, seconds: float) -> bool:
    """Whether new programs have computed. Under gVisor, merely starting a few is dear."""
    is_slow = any(thread.is_coarse for thread in process.threads)
    return cpu_ns - is_slow * _SLOW_STARTS_NS >= CHILDREN_COMPUTE_SHARE * seconds * 1e9


def children_activity(
    before: ProcessSample, after: ProcessSample, seconds: float, nap: ProcessSample | None
) -> set[Activity]:
    """Children too short-lived to be sampled show only in their parent's totals.

    A shell with a `nap`, a `sleep` of its own, is polling unless it also runs something else.
    """
    used = (after.children_cpu_ns - before.children_cpu_ns) / (seconds * 1e9)
    if is_more_than_starting(after, after.children_cpu_ns - before.children_cpu_ns, seconds):
        return {Activity.CHILDREN_COMPUTE}
    if not after.faults:  # gVisor counts none.
        return {Activity.CHILDREN} if used else set()
    faults = after.children_faults - before.children_faults
    is_polling = nap is not None and used < COMPUTE_SHARE * 2 and _only_slept(nap, faults, seconds)
    return {Activity.CHILDREN} if faults and not is_polling else set()
