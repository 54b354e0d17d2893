"""Where threads are in native code.

One instant cannot tell a spinning wait from work that passes through one, so a busy thread is
sampled several times.
"""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from hangwatch.cpython.digests import keyed
from hangwatch.libraries.programs import is_system_file
from hangwatch.libraries.watchers import SAMPLER
from hangwatch.linux import sampler, symbol_tables
from hangwatch.linux.memory import Memory
from hangwatch.linux.model import Manner
from hangwatch.linux.sampler import Copy
from hangwatch.linux.tracing import run_tracing
from hangwatch.linux.unwind import Call, Unwinder
from hangwatch.observe import source_lines
from hangwatch.observe.frames import MAX_FRAMES, MAX_NAME, Sources
from hangwatch.observe.model import ThreadSample
from hangwatch.observe.sleepers import Sleepers
from hangwatch.observe.stack_model import NativeStack, Samples, StackFrame
from hangwatch.text import shorten

NO_FRAMES = "no thread's registers could be read; run `hangwatch doctor` for the remedy"
_UNNAMED = "??"
# A library here is the user's own only if its sources are at hand.
_IN_A_PREFIX = re.compile(r"/lib(?:64)?/.*\.so[\d.]*$")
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
                function=shorten(name or _UNNAMED, MAX_NAME),
                file=call.file[-MAX_NAME:],
                native=True,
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

    def function_start(self, address: int) -> int:
        return self._unwinder.function_start(address)

    def _located(
        self, frame: StackFrame, offset: int, calls: source_lines.Calls, sources: Sources
    ) -> list[StackFrame]:
        name, found = frame.function, []
        for call in calls:
            # The symbol has the namespaces, which the debug information may leave out.
            function = name if call is calls[-1] and name != _UNNAMED else call.function or name
            each = StackFrame(function=shorten(function, MAX_NAME), file=call.file[-MAX_NAME:])
            if not is_system_file(call.file):
                each = sources.frame(function, call.file, call.line)
            found.append(replace(each, line=call.line or None, native=True))
        # Without its inlined calls, a header's line would disown the function that it is in.
        is_partial = calls and calls[-1].function is None and is_system_file(calls[-1].file)
        is_installed = _IN_A_PREFIX.search(frame.file) and not any(f.source for f in found)
        if found and not (is_partial or is_installed):
            return found
        if name == _UNNAMED and not is_system_file(frame.file):
            name = symbol_tables.function_around(self._pid, frame.file, offset) or name
        return [replace(frame, function=shorten(name, MAX_NAME))]

    def with_lines(self, stacks: Mapping[int, NativeStack]) -> dict[int, NativeStack]:
        """Only their frames, with source lines and inlined calls where the files have them."""
        places = {
            key: [
                (frame, self._unwinder.offset(address, frame.file))
                for frame, address in zip(stack.frames, stack.addresses, strict=True)
            ]
            for key, stack in stacks.items()
        }
        offsets, sources = defaultdict[str, dict[int, None]](dict), Sources(self._pid)
        for frame, offset in (place for each in places.values() for place in each):
            offsets[frame.file][offset] = None
        lines = {
            file: source_lines.calls_at(self._pid, file, wanted, self._deadline)
            for file, wanted in offsets.items()
            if not is_system_file(file)
        }

        def located(frame: StackFrame, offset: int) -> list[StackFrame]:
            return self._located(frame, offset, lines.get(frame.file, {}).get(offset, ()), sources)

        return {
            key: NativeStack(frames=tuple(f for at in each for f in located(*at))[:MAX_FRAMES])
            for key, each in places.items()
        }


def copy_sleeper(thread: ThreadSample, sleepers: Sleepers | None, memory: Memory) -> Copy | None:
    """Without a stop. None if it runs, or if only a stop would show its registers."""
    known = sleepers.copy(thread.tid, memory) if sleepers and thread.blocked else None
    return known or next(sampler.unpacked(sampler.as_it_lies(thread.tid)), None)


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
