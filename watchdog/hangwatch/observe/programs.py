"""The stacks of threads that run no Python. A sleeper is walked as it lies, without a stop."""

import time
from collections.abc import Sequence

from hangwatch.linux import sampler
from hangwatch.linux.memory import Memory
from hangwatch.observe import shells
from hangwatch.observe.frames import rarest
from hangwatch.observe.model import ProcessSample, ThreadSample
from hangwatch.observe.samples import NO_FRAMES, Walker, copy_sleeper, copy_threads
from hangwatch.observe.sleepers import Sleepers
from hangwatch.observe.stack_model import Stack, ThreadStack


def native_threads(
    process: ProcessSample,
    threads: Sequence[ThreadSample],
    sleepers: Sleepers | None,
    deadline: float,
) -> tuple[ThreadStack, ...]:
    """Those that cannot be read are left out."""
    pid = process.pid
    shapes = [(thread.name.rstrip("0123456789"), thread.blocked) for thread in threads]
    threads = [threads[at] for at in rarest(shapes, sampler.MAX_THREADS)]
    with Memory(pid) as memory:
        copies = {t.tid: copy for t in threads if (copy := copy_sleeper(t, sleepers, memory))}
        running = [(pid, t.tid) for t in threads if t.tid not in copies and t.state == "R"]
        stopped = copy_threads([] if process.traced else running, 1, deadline)
        copies |= {tid: each[0] for tid, each in stopped.items()}
        walker = Walker(pid, memory, deadline)
        walks = walker.with_lines({tid: walker.stack(copy) for tid, copy in copies.items()})
    return tuple(
        ThreadStack(tid=tid, name=None, frames=walk.frames)
        for tid, walk in walks.items()
        if walk.frames
    )


def program_stack(process: ProcessSample, sleepers: Sleepers | None, seconds: float) -> Stack:
    """Of a process that is not Python. For a shell, it is the place in its script."""
    if frames := shells.script_frames(process):
        threads = (ThreadStack(tid=process.pid, name=None, frames=frames),)
        return Stack(pid=process.pid, native=True, threads=threads)
    found = native_threads(process, process.threads, sleepers, time.monotonic() + seconds)
    return Stack(pid=process.pid, native=True, threads=found, error=None if found else NO_FRAMES)
