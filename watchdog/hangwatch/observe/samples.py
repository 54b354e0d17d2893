"""Where threads are in native code.

One instant cannot tell a spinning wait from work that passes through one, so a busy thread is
sampled several times.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from hangwatch.cpython.digests import keyed
from hangwatch.libraries.watchers import SAMPLER
from hangwatch.linux import sampler, symbol_tables
from hangwatch.linux.memory import Memory
from hangwatch.linux.model import Manner
from hangwatch.linux.sampler import Copy
from hangwatch.linux.tracing import run_tracing
from hangwatch.linux.unwind import Call, Unwinder
from hangwatch.observe.frames import MAX_NAME
from hangwatch.observe.model import NativeStack, Samples, StackFrame
from hangwatch.text import shorten

_RUNS_BYTECODE = "_PyEval_EvalFrameDefault"
_SAMPLER_SECONDS = 3.0

Threads = Sequence[tuple[int, int]]


class Walker:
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

    def parts(self, copy: Copy) -> Iterator[NativeStack]:
        """Innermost first. Each but the last ends where the interpreter runs bytecode."""
        calls: list[Call] = []
        for call in self._unwinder.calls(copy.registers, copy.stack):
            if time.monotonic() > self._deadline:
                break
            if self._frame(call).function.startswith(_RUNS_BYTECODE):
                yield self._part(calls, is_whole=True)
                calls = []
            else:
                calls.append(call)
        yield self._part(calls, is_whole=bool(calls) and calls[-1].is_outermost)

    def _part(self, calls: Sequence[Call], *, is_whole: bool) -> NativeStack:
        return NativeStack(
            frames=tuple(map(self._frame, calls)),
            addresses=tuple(call.address for call in calls),
            states=tuple(keyed(call.state) if call.state else 0 for call in calls),
            is_whole=is_whole,
        )

    def stack(self, copy: Copy) -> NativeStack:
        return next(self.parts(copy))


def copy_threads(
    threads: Threads, rounds: int, deadline: float, manners: Mapping[int, Manner] | None = None
) -> dict[int, list[Copy]]:
    """`threads` are pids with tids, and the result and `manners` are by tid."""
    copies = defaultdict(list)
    for start in range(0, len(threads), sampler.MAX_THREADS):
        if (seconds := min(deadline - time.monotonic(), _SAMPLER_SECONDS)) <= 0:
            break
        batch = threads[start : start + sampler.MAX_THREADS]
        targets = (f"{tid}:{(manners or {}).get(tid, 'carefully')}" for _, tid in batch)
        output = run_tracing(sampler.sample, SAMPLER, batch[0][0], [rounds, *targets], seconds)
        for copy in sampler.unpacked(output):
            copies[copy.tid].append(copy)
    return copies


def sample_threads(threads: Threads, seconds: float) -> Iterator[Samples]:
    """Those that cannot be read, or not in time, get no stacks."""
    deadline = time.monotonic() + seconds
    copies, tids = copy_threads(threads, sampler.MAX_ROUNDS, deadline), defaultdict(list)
    for pid, tid in threads:
        tids[pid].append(tid)
    for pid, own in tids.items():
        with Memory(pid) as memory:
            walker = Walker(pid, memory, deadline)
            for tid in own:
                timely = (copy for copy in copies[tid] if time.monotonic() < deadline)
                yield Samples(pid=pid, tid=tid, stacks=tuple(map(walker.stack, timely)))
