"""Where threads are in native code, over several short stops.

py-spy shows neither a thread without Python in it nor an interpreter that has finished, and its one
instant cannot tell a spinning wait from work that passes through one.
"""

import contextlib
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence

from hangwatch.libraries.watchers import SAMPLER
from hangwatch.linux import sampler, symbol_tables
from hangwatch.linux.memory import Memory
from hangwatch.linux.tools import own_tool, run_tool
from hangwatch.linux.unwind import Call, Unwinder
from hangwatch.observe.frames import MAX_NAME
from hangwatch.observe.model import NativeStack, Samples, StackFrame
from hangwatch.text import shorten

_RUNS_BYTECODE = "_PyEval_EvalFrame"

Stop = tuple[dict[int, int], bytes]


def _stops(output: bytes) -> Iterator[tuple[int, Stop]]:
    stream, fixed = io.BytesIO(output), sampler.HEADER.size + sampler.REGISTERS.size
    while len(head := stream.read(fixed)) == fixed:
        tid, size = sampler.HEADER.unpack_from(head)
        values = sampler.REGISTERS.unpack_from(head, sampler.HEADER.size)
        yield tid, (dict(enumerate(values[at] for at in sampler.DWARF_ORDER)), stream.read(size))


class _Walker:
    def __init__(self, pid: int, memory: Memory) -> None:
        self._pid, self._unwinder = pid, Unwinder(pid, memory)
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
        frames, addresses, is_whole = [], [], False
        for call in self._unwinder.calls(*stop):
            if (frame := self._frame(call)).function.startswith(_RUNS_BYTECODE):
                is_whole = True
                break
            frames.append(frame)
            addresses.append(call.address)
            is_whole = call.is_outermost
        return NativeStack(frames=tuple(frames), addresses=tuple(addresses), is_whole=is_whole)


def sample_threads(threads: Sequence[tuple[int, int]]) -> Iterator[Samples]:
    """`threads` are pids with tids. One that may not be stopped gets no stacks."""
    stops, tids = defaultdict(list), defaultdict(list)
    for start in range(0, len(threads), sampler.MAX_THREADS):
        command = own_tool(SAMPLER, *(t for _, t in threads[start : start + sampler.MAX_THREADS]))
        with contextlib.suppress(OSError):
            # The sampler ends itself by an alarm, so it needs no guard of ours.
            for tid, stop in _stops(
                run_tool(command, sampler.MAX_SECONDS + 5, pauses=False).output
            ):
                stops[tid].append(stop)
    for pid, tid in threads:
        tids[pid].append(tid)
    for pid, own in tids.items():
        with Memory(pid) as memory:
            walker = _Walker(pid, memory)
            for tid in own:
                yield Samples(pid=pid, tid=tid, stacks=tuple(map(walker.stack, stops[tid])))
