"""Puts each Python thread's native frames among its Python ones.

A sleeper is walked as it lies. Only a thread that runs, or whose walk breaks off, is stopped.
"""

import re
import time
from collections.abc import Sequence

from msgspec.structs import replace

from hangwatch.linux import sampler
from hangwatch.linux.memory import Memory
from hangwatch.observe.lock_sites import mutex_owners
from hangwatch.observe.model import ProcessSample, ThreadSample
from hangwatch.observe.programs import native_threads
from hangwatch.observe.samples import NO_FRAMES, Walker, copy_sleeper, copy_threads
from hangwatch.observe.sleepers import Sleepers
from hangwatch.observe.stack_model import NativeStack, Stack, StackFrame, ThreadStack

_INTERPRETER = re.compile(r"/(?:lib)?python[^/]*$")
_PASSES_A_CALL_ON = re.compile(r"_?Py|(?:cfunction|method|slot|type|do|call|trace)_|\?\?")


def _telling(stack: NativeStack) -> list[StackFrame]:
    """Without the interpreter's way from the bytecode to the function that it calls."""
    frames = list(stack.frames)
    while frames and _INTERPRETER.search(frames[-1].file):
        if not _PASSES_A_CALL_ON.match(frames[-1].function):
            break
        frames.pop()
    return frames


def _merged(thread: ThreadStack, parts: Sequence[NativeStack]) -> ThreadStack:
    callers = dict(zip(thread.entries, parts[1:], strict=False))
    frames = _telling(parts[0])
    for at, frame in enumerate(thread.frames):
        native = callers[at].frames if at in callers else ()
        frames += (frame, *(each for each in native if not _INTERPRETER.search(each.file)))
    return replace(thread, frames=tuple(frames))


def _may_be_stopped(thread: ThreadSample) -> bool:
    return thread.state in "RS" and not (thread.blocked and thread.blocked.is_fragile)


def with_native_frames(
    process: ProcessSample, stack: Stack, sleepers: Sleepers | None, seconds: float
) -> Stack:
    """Threads whose native frames cannot be read are left out.

    Those at a mutex get their source lines too, even if they run no Python.
    """
    pid, deadline = process.pid, time.monotonic() + seconds
    tids = {thread.tid for thread in stack.threads[: sampler.MAX_THREADS]}
    threads = [thread for thread in process.threads if thread.tid in tids]
    walks: dict[int | None, list[NativeStack]] = {}
    with Memory(pid) as memory:
        walker = Walker(pid, memory, deadline)
        for thread in threads:
            if copy := copy_sleeper(thread, sleepers, memory):
                walks[thread.tid] = list(walker.parts(copy))
        broken = (t for t in threads if not (t.tid in walks and walks[t.tid][0].is_whole))
        stopped = [(pid, t.tid) for t in broken if _may_be_stopped(t) and not process.traced]
        for tid, copies in copy_threads(stopped, 1, deadline).items():
            walks[tid] = list(walker.parts(copies[0]))
        locking = {tid for pair in mutex_owners(process).items() for tid in pair}
        tops = walker.with_lines({tid: walks[tid][0] for tid in locking if tid in walks})
    walks |= {tid: [top, *walks[tid][1:]] for tid, top in tops.items()}
    found = tuple(_merged(t, walks[t.tid]) for t in stack.threads if t.tid in walks)
    if others := [thread for thread in process.threads if thread.tid in locking - tids]:
        found += native_threads(process, others, sleepers, deadline)
    return Stack(pid=pid, native=True, threads=found, error=None if found else NO_FRAMES)
