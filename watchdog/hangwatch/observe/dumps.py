"""Stacks from py-spy, for interpreters that our own reader does not know."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from hangwatch.cpython import objects, py_spy
from hangwatch.cpython.digests import keyed
from hangwatch.cpython.model import FrameState
from hangwatch.cpython.py_spy import DumpedFrame, DumpedThread, DumpError
from hangwatch.linux.memory import Memory
from hangwatch.observe.frames import (
    MAX_FRAMES,
    MAX_NAME,
    MAX_NUMBERS,
    MAX_RANK,
    Sources,
    ThreadIds,
    gap,
    may_be_a_rank,
    rarest,
)
from hangwatch.observe.model import ProcessSample
from hangwatch.observe.stack_model import Stack, StackFrame, ThreadStack
from hangwatch.text import shorten


def _receiver(frame: DumpedFrame) -> int:
    return frame.locals[0].addr if frame.locals else 0


def _numbers(frame: DumpedFrame) -> tuple[tuple[str, int], ...]:
    return tuple(
        (local.name, int(local.repr))
        for local in frame.locals or ()
        if local.repr and re.fullmatch(r"\d{1,6}", local.repr, re.ASCII)
        if may_be_a_rank(frame.filename, frame.name, local.name, is_argument=local.arg)
        if int(local.repr) < MAX_RANK
    )[:MAX_NUMBERS]


class _Reader:
    """Turns py-spy's threads into ours, for one process."""

    def __init__(self, process: ProcessSample, memory: Memory, raw: Sequence[DumpedThread]) -> None:
        self.memory, self.sources, ids = memory, Sources(process.pid), ThreadIds(process, memory)
        self.tids = {t.thread_id: ids.find(t.thread_id, t.os_thread_id) for t in raw}
        self._may_be_a_rank = bool(process.libraries)

    def frame(self, raw: DumpedFrame) -> StackFrame:
        values = "".join(local.repr or "" for local in raw.locals or ())
        return replace(
            self.sources.frame(raw.name, raw.filename, raw.line),
            numbers=_numbers(raw),
            state=FrameState(digest=keyed(values.encode())) if values else None,
        )

    def frames(self, raw: Sequence[DumpedFrame]) -> tuple[StackFrame, ...]:
        if len(raw) <= MAX_FRAMES:
            frames = list(map(self.frame, raw))
            return tuple(self.sources.with_branches(frames) if self._may_be_a_rank else frames)
        inner, outer = raw[: MAX_FRAMES // 2], raw[-MAX_FRAMES // 2 :]
        return (*map(self.frame, inner), gap(len(raw) - MAX_FRAMES), *map(self.frame, outer))

    def timeout(self, frames: Sequence[DumpedFrame]) -> float | None:
        for frame in frames[:4]:
            for local in frame.locals or ():
                if local.name == "timeout":
                    return objects.timedelta_seconds(self.memory, local.addr)
        return None

    def joined_thread(self, frames: Sequence[DumpedFrame]) -> int | None:
        for frame in frames[:3]:
            is_join = frame.name.endswith(("join", "_wait_for_tstate_lock"))
            if is_join and frame.filename.endswith("/threading.py") and frame.locals:
                found = objects.thread_identifier(self.memory, _receiver(frame), self.tids)
                return self.tids[found] if found else None
        return None

    def is_daemon(self, frames: Sequence[DumpedFrame]) -> bool | None:
        if not (frames and frames[-1].name.endswith("_bootstrap") and frames[-1].locals):
            return None
        return objects.is_daemon(self.memory, _receiver(frames[-1]))

    def thread(self, raw: DumpedThread) -> ThreadStack:
        return ThreadStack(
            tid=self.tids[raw.thread_id],
            name=raw.thread_name and shorten(raw.thread_name, MAX_NAME),
            frames=self.frames(raw.frames),
            timeout=self.timeout(raw.frames),
            daemon=self.is_daemon(raw.frames),
            joins=self.joined_thread(raw.frames),
        )


def parse_dump(process: ProcessSample, output: bytes) -> Stack:
    try:
        raw = py_spy.parse_threads(output)
    except DumpError as error:
        return Stack(pid=process.pid, error=str(error))
    kept = rarest([tuple((f.filename, f.line) for f in thread.frames) for thread in raw])
    with Memory(process.pid) as memory:
        reader = _Reader(process, memory, raw)
        threads = (reader.thread(raw[at]) for at in kept)
        ordered = sorted(threads, key=lambda thread: thread.tid != process.pid)
    cut = {*reader.tids.values()} - {thread.tid for thread in ordered}
    return Stack(pid=process.pid, threads=tuple(ordered), cut=tuple(sorted(filter(None, cut))))


def dump_stack(process: ProcessSample, *, deadline: float) -> Stack:
    """Raises `DumpError`."""
    if (count := len(process.threads)) > py_spy.MAX_THREADS:
        raise DumpError(f"it has {count} threads, and py-spy reads at most {py_spy.MAX_THREADS}")
    return parse_dump(process, py_spy.dump(process.pid, deadline=deadline))
