"""Samples a process's threads: their counters, and the calls that they sleep in."""

import functools
from collections.abc import Sequence

from msgspec.structs import replace

from hangwatch.linux import procfs
from hangwatch.linux.memory import Memory
from hangwatch.linux.sleeps import shows_calls
from hangwatch.linux.syscalls import FEW_EPOLLED, MAX_POLLED, read_blocked
from hangwatch.observe.mappings import Mappings
from hangwatch.observe.model import ThreadSample
from hangwatch.observe.sleepers import Sleepers

MAX_THREADS = 8192


def aged(thread: ThreadSample, seconds: float) -> ThreadSample:
    """The same sleep, with less of it left."""
    blocked = thread.blocked
    if blocked is None or not blocked.absolute or blocked.timeout is None:
        return thread
    left = replace(blocked, timeout=max(blocked.timeout - seconds, 0))
    return replace(thread, blocked=left)


@functools.cache
def _has_exact_clock() -> bool:
    return bool(procfs.read("/proc/self/schedstat").strip(b"0 \n"))


def _coarse_cpu_ns(task: str) -> int:
    """For kernels built without scheduler statistics."""
    fields = procfs.read(f"{task}/stat").rpartition(b") ")[2].split()
    return sum(map(int, fields[11:13])) * procfs.TICK_NS


def run_ns(pid: int, tid: int) -> int:
    """0 if the thread is gone, or the kernel does not say."""
    return int(procfs.read(f"/proc/{pid}/task/{tid}/schedstat").partition(b" ")[0] or 0)


class ThreadReader:
    """For one process, until it calls exec."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.sleepers = None if shows_calls() else Sleepers(pid)
        self._schedules: dict[int, bytes] = {}

    def forget(self) -> None:
        """So that every thread is read afresh."""
        self._schedules = {}

    def read(
        self,
        last: Sequence[ThreadSample],
        status: bytes,
        memory: Memory,
        mappings: Mappings,
        elapsed: float,
        *,
        lightly: bool,
    ) -> tuple[ThreadSample, ...]:
        """`status` is the process's. Only those that have run since `last` are read again."""
        before = {thread.tid: thread for thread in last}
        threads, schedules = [], {}
        for tid in procfs.numbered_entries(f"/proc/{self.pid}/task")[:MAX_THREADS]:
            schedule = schedules[tid] = procfs.read(f"/proc/{self.pid}/task/{tid}/schedstat")
            old, is_helper = before.get(tid), tid != self.pid
            is_unchanged = schedule == self._schedules.get(tid) and schedule.strip(b"0 \n")
            # A mutex can change hands while its waiter sleeps on.
            is_at_a_mutex = old and old.blocked and old.blocked.futex == "mutex"
            if old and old.state == "S" and is_unchanged and is_helper and not is_at_a_mutex:
                threads.append(aged(old, elapsed))
            elif thread := self._read_thread(tid, schedule, None if is_helper else status):
                threads.append(self._with_call(thread, old if lightly else None, memory, mappings))
        self._schedules = schedules
        if self.sleepers is None:
            return tuple(threads)
        return self.sleepers.complete(threads, memory, elapsed, is_python=mappings.python)

    def _with_call(
        self, thread: ThreadSample, old: ThreadSample | None, memory: Memory, mappings: Mappings
    ) -> ThreadSample:
        if thread.state not in "SDT" or self.sleepers:
            return thread
        is_helper = thread.tid != self.pid
        # A helper that polls every peer, as gloo's does, goes on doing so and is dear to decode.
        if is_helper and old and old.blocked and len(old.blocked.reads) >= FEW_EPOLLED:
            return replace(thread, blocked=old.blocked)
        epolled = FEW_EPOLLED if is_helper and "torch" in mappings.libraries else MAX_POLLED
        return replace(thread, blocked=read_blocked(self.pid, thread.tid, memory, epolled))

    def _read_thread(self, tid: int, schedule: bytes, status: bytes | None) -> ThreadSample | None:
        task = f"/proc/{self.pid}/task/{tid}"
        status, io = status or procfs.read(f"{task}/status", 1 << 14), procfs.read(f"{task}/io")
        state = procfs.decode(procfs.field(status, b"State")[:1])
        if state in "ZX":
            return None
        ran_ns, queued_ns = map(int, schedule.split()[:2] or (0, 0))
        return ThreadSample(
            tid=tid,
            name=procfs.decode(procfs.field(status, b"Name")),
            state=state,
            inner_tid=procfs.number(status, b"NSpid", -1) or tid,
            run_ns=ran_ns or _coarse_cpu_ns(task),
            queued_ns=queued_ns,
            is_coarse=not _has_exact_clock(),
            sleeps=procfs.number(status, b"voluntary_ctxt_switches"),
            # Older gVisors misspell it.
            read_bytes=procfs.number(io, b"rchar") or procfs.number(io, b"char"),
            read_calls=procfs.number(io, b"syscr"),
            written_bytes=procfs.number(io, b"wchar"),
            write_calls=procfs.number(io, b"syscw"),
            storage_bytes=procfs.number(io, b"read_bytes") + procfs.number(io, b"write_bytes"),
        )
