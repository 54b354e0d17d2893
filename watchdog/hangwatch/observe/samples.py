"""Where threads are in native code, over several short stops.

py-spy shows neither a thread without Python in it nor an interpreter that has finished, and its one
instant cannot tell a spinning wait from work that passes through one.
"""

import contextlib
import io
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from hangwatch.cpython.digests import keyed
from hangwatch.libraries.watchers import SAMPLER
from hangwatch.linux import sampler, symbol_tables
from hangwatch.linux.memory import Memory
from hangwatch.linux.tools import own_tool, run_tool
from hangwatch.linux.unwind import Call, Unwinder
from hangwatch.observe.frames import MAX_NAME
from hangwatch.observe.model import NativeStack, Samples, StackFrame
from hangwatch.text import shorten

_RUNS_BYTECODE = "_PyEval_EvalFrame"
_OF_A_SLEEPER = (sampler.STACK_POINTER, sampler.PROGRAM_COUNTER)

Stop = tuple[dict[int, int], bytes]


def _stops(output: bytes) -> Iterator[tuple[int, Stop]]:
    stream, fixed = io.BytesIO(output), sampler.HEADER.size + sampler.REGISTERS.size
    while len(head := stream.read(fixed)) == fixed:
        tid, size, was_stopped = sampler.HEADER.unpack_from(head)
        values = sampler.REGISTERS.unpack_from(head, sampler.HEADER.size)
        known = range(len(sampler.DWARF_ORDER)) if was_stopped else _OF_A_SLEEPER
        yield tid, ({n: values[sampler.DWARF_ORDER[n]] for n in known}, stream.read(size))


class _Walker:
    def __init__(self, pid: int, memory: Memory, deadline: float) -> None:
        self._pid, self._unwinder, self._deadline = pid, Unwinder(pid, memory), deadline
        self._frames: dict[tuple[str, int | None], StackFrame] = {}

    def _frame(self, call: Call) -> StackFrame:
        if (key := (call.file, call.function)) not in self._frames:
            name = None
            if call.function is not None and call.file.startswith("/"):
                name = symbol_tables.function_at(self._pid, call.file, call.function)
            self._frames[key] = StackFrame(
                function=shorten(name or "??", MAX_NAME), file=call.file[-MAX_NAME:], native=True
            )
        return self._frames[key]

    def stack(self, stop: Stop) -> NativeStack:
        frames, addresses, states, is_whole = [], [], [], False
        for call in self._unwinder.calls(*stop):
            if time.monotonic() > self._deadline:
                break
            if (frame := self._frame(call)).function.startswith(_RUNS_BYTECODE):
                is_whole = True
                break
            frames.append(frame)
            addresses.append(call.address)
            states.append(keyed(call.state) if call.state else 0)
            is_whole = call.is_outermost
        return NativeStack(
            frames=tuple(frames),
            addresses=tuple(addresses),
            states=tuple(states),
            is_whole=is_whole,
        )


def sample_threads(threads: Sequence[tuple[int, int]], seconds: float) -> Iterator[Samples]:
    """`threads` are pids with tids. Those that cannot be read, or not in time, get no stacks."""
    deadline = time.monotonic() + seconds
    stops, tids = defaultdict(list), defaultdict(list)
    for start in range(0, len(threads), sampler.MAX_THREADS):
        command = own_tool(SAMPLER, *(t for _, t in threads[start : start + sampler.MAX_THREADS]))
        with contextlib.suppress(OSError):
            # The sampler ends itself by an alarm, so it needs no guard of ours.
            output = run_tool(command, max(deadline - time.monotonic(), 0), pauses=False).output
            for tid, stop in _stops(output):
                stops[tid].append(stop)
    for pid, tid in threads:
        tids[pid].append(tid)
    for pid, own in tids.items():
        with Memory(pid) as memory:
            walker = _Walker(pid, memory, deadline)
            for tid in own:
                timely = (stop for stop in stops[tid] if time.monotonic() < deadline)
                yield Samples(pid=pid, tid=tid, stacks=tuple(map(walker.stack, timely)))
