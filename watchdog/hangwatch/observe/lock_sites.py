"""Where a native mutex's owner probably took it. Memory does not say, but x86-64 code nearly does.

The waiters show which functions take a lock. The owner's frames have called one of those earlier.
"""

import struct
import time
from collections.abc import Iterator

from msgspec.structs import replace

from hangwatch.libraries.programs import is_own_call, is_runtime_function, is_system_file
from hangwatch.linux import sampler
from hangwatch.linux.memory import Memory
from hangwatch.observe.model import ProcessSample
from hangwatch.observe.samples import Walker, copy_sleeper
from hangwatch.observe.sleepers import Sleepers
from hangwatch.observe.stack_model import Hold, NativeStack, Stack, StackFrame, Ties

_CALL, _CALL_OPCODE = struct.Struct("<Bi"), 0xE8
_MAX_FUNCTION_BYTES, _MAX_SITES = 1 << 16, 8


def mutex_owners(process: ProcessSample) -> dict[int, int]:
    """By the tid of each thread that waits for a mutex, that of its owner, or 0 if it is gone."""
    tids = {thread.inner_tid: thread.tid for thread in process.threads}
    calls = ((thread.tid, thread.blocked) for thread in process.threads)
    return {tid: tids.get(b.owner, 0) for tid, b in calls if b and b.futex == "mutex" and b.owner}


def _calls(memory: Memory, start: int, last: int) -> Iterator[tuple[int, int]]:
    """The last byte and the target of whatever looks like a direct call, up to the byte `last`."""
    code = memory.read(start := max(start, last - _MAX_FUNCTION_BYTES), last + 1 - start)
    at = code.find(_CALL_OPCODE)
    while 0 <= at <= len(code) - _CALL.size:
        after = start + at + _CALL.size
        yield after - 1, after + _CALL.unpack_from(code, at)[1]
        at = code.find(_CALL_OPCODE, at + 1)


def _lockers(memory: Memory, waiter: NativeStack) -> Iterator[int]:
    """What it has called, from its innermost own function inwards."""
    for frame, address in zip(waiter.frames, waiter.addresses, strict=True):
        if not is_system_file(frame.file):
            yield from (target for _, target in _calls(memory, address + 1 - _CALL.size, address))
            if not is_runtime_function(frame.function):
                return


def _site(
    walker: Walker, memory: Memory, owner: NativeStack, lockers: set[int]
) -> StackFrame | None:
    """None unless there is only one, since nothing shows which mutex each call took."""
    earlier = [
        NativeStack(frames=(frame,), addresses=(site,))
        for frame, address in zip(owner.frames, owner.addresses, strict=True)
        if not is_system_file(frame.file)
        for site, target in _calls(memory, walker.function_start(address), address - 1)
        if target in lockers
    ]
    own = (
        next((f for f in each.frames if is_own_call(f.function, f.file, has_line=True)), None)
        for each in walker.with_lines(dict(enumerate(earlier[:_MAX_SITES]))).values()
    )
    sites = {frame for frame in own if frame and frame.line}
    return sites.pop() if len(sites) == 1 and len(earlier) <= _MAX_SITES else None


def with_lock_sites(
    process: ProcessSample, stack: Stack, sleepers: Sleepers | None, deadline: float
) -> Stack:
    """Each owner of an awaited mutex has that as its only hold, or else none."""
    if not (owners := mutex_owners(process)):
        return stack
    read = {thread.tid for thread in stack.threads} & {*owners, *owners.values()}
    threads = [thread for thread in process.threads if thread.tid in read][: sampler.MAX_THREADS]
    ties = dict.fromkeys(owners.values(), Ties())
    with Memory(process.pid) as memory:
        walker = Walker(process.pid, memory, deadline)
        copies = filter(None, (copy_sleeper(thread, sleepers, memory) for thread in threads))
        walks = {copy.tid: walker.stack(copy) for copy in copies}
        lockers = {at for tid in walks.keys() & owners for at in _lockers(memory, walks[tid])}
        for tid in walks.keys() & ties:
            if time.monotonic() < deadline and (site := _site(walker, memory, walks[tid], lockers)):
                ties[tid] = Ties(holds=(Hold(id=0, at=site),))
    marked = (replace(t, ties=ties[t.tid]) if t.tid in ties else t for t in stack.threads)
    return replace(stack, threads=tuple(marked))
