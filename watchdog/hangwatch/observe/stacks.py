"""A process's stacks. Of its locals, only checksums, addresses and a few numbers are kept."""

import functools
import re
import struct
import zlib
from collections import Counter
from collections.abc import Sequence

from hangwatch.cpython import objects, py_spy, source_hints
from hangwatch.cpython.py_spy import DumpedFrame, DumpedThread, DumpError
from hangwatch.incident.model import NOT_PYTHON
from hangwatch.libraries.matching import is_installed, roles_of_call
from hangwatch.libraries.rules import CodeRole
from hangwatch.linux import jobfiles, procfs
from hangwatch.linux.memory import Memory
from hangwatch.observe.model import ProcessSample, Stack, StackFrame, ThreadStack
from hangwatch.text import shorten

MAX_THREADS = 256
MAX_FRAMES = 200
MAX_NAME = 400
_MAX_SOURCE_BYTES = 2 << 20
_MAX_SOURCE_FILES = 64
_MAX_RANK = 1 << 17
_MAX_NUMBERS = 64
_NAMED_NUMBERS = re.compile(r"rank|world|nprocs|^(?:group_)?(?:src|dst)$")


def _rarest(threads: Sequence[DumpedThread]) -> Sequence[DumpedThread]:
    """As many as the limit allows, in their order. Of many threads most are alike, and are cut."""
    if len(threads) <= MAX_THREADS:
        return threads
    shapes = [tuple((f.filename, f.line) for f in thread.frames) for thread in threads]
    counts = Counter(shapes)
    rarest = sorted(range(len(threads)), key=lambda at: (at > 0, counts[shapes[at]]))
    return [threads[at] for at in sorted(rarest[:MAX_THREADS])]


def _within_limit(frames: list[DumpedFrame]) -> list[DumpedFrame]:
    if len(frames) <= MAX_FRAMES:
        return frames
    gap = DumpedFrame(f"[{len(frames) - MAX_FRAMES} frames cut]", "<frozen cut>")
    return [*frames[: MAX_FRAMES // 2], gap, *frames[-MAX_FRAMES // 2 :]]


def _receiver(frame: DumpedFrame) -> int:
    return frame.locals[0].addr if frame.locals else 0


def _numbers(frame: DumpedFrame) -> tuple[tuple[str, int], ...]:
    """Locals that are named like a rank, and arguments that may number sibling processes."""
    roles = roles_of_call(frame.filename[-MAX_NAME:], frame.name[-MAX_NAME:])
    keeps_arguments = CodeRole.NUMBERS_ITS_CHILDREN in roles or not is_installed(frame.filename)
    return tuple(
        (local.name, int(local.repr))
        for local in frame.locals or ()
        if local.repr and re.fullmatch(r"\d{1,6}", local.repr, re.ASCII)
        if (local.arg and keeps_arguments) or _NAMED_NUMBERS.search(local.name)
        if int(local.repr) < _MAX_RANK
    )[:_MAX_NUMBERS]


class _Reader:
    """Turns py-spy's threads into ours, for one process."""

    def __init__(self, process: ProcessSample, memory: Memory, raw: Sequence[DumpedThread]) -> None:
        self.process, self.memory, self.threads = process, memory, _rarest(raw)
        self.host_tids = {sample.inner_tid: sample.tid for sample in process.threads}
        self.tids = {thread.thread_id: self.find_tid(thread) for thread in raw}
        self.sources: dict[str, list[bytes]] = {}
        self.mentions = functools.cache(self._mentions)
        # Other threads are compared only with the first, which bounds what is kept of them.
        first = [t for t in self.threads if self.tids[t.thread_id] == process.pid and len(raw) > 1]
        frames = [frame for thread in first for frame in _within_limit(thread.frames)]
        self.receivers = set(map(_receiver, frames)) - {0}
        self.awaited = {name for frame in frames for name in self.loop_at(frame).names}

    def find_tid(self, thread: DumpedThread) -> int | None:
        """The kernel's id for it. py-spy has none before 3.11, and a container's differs."""
        tids = self.host_tids
        if thread.os_thread_id in tids:
            return tids[thread.os_thread_id]
        if len(tids) == 1:
            return next(iter(tids.values()))
        # The identifier is the address of libc's record of the thread, which holds the tid.
        record = self.memory.read(thread.thread_id, 1024)
        numbers = struct.unpack_from(f"{len(record) // 4}i", record)
        glibc_first = (*numbers[180:181], *numbers[52:53], *numbers)
        return next((tids[number] for number in glibc_first if number in tids), None)

    def lines(self, name: str) -> list[bytes]:
        """Installed files are not read: they are many and large, and never quoted."""
        is_wanted = name not in self.sources and not is_installed(name)
        if is_wanted and len(self.sources) < _MAX_SOURCE_FILES:
            data = jobfiles.read_file(self.process.pid, name, _MAX_SOURCE_BYTES) or b""
            self.sources[name] = data.splitlines()
        return self.sources.get(name, [])

    def source(self, frame: DumpedFrame) -> str | None:
        lines = self.lines(frame.filename)
        if not 0 < frame.line <= len(lines):
            return None
        return shorten(procfs.decode(lines[frame.line - 1]).lstrip("\ufeff").strip(), 200)

    def loop_at(self, frame: DumpedFrame) -> source_hints.Awaited:
        lines = self.lines(frame.filename) if frame.module is None else []
        return source_hints.awaited_at(lines, frame.line)

    def _mentions(self, file: str, line: int) -> tuple[str, ...]:
        return source_hints.names_in_function(self.lines(file), line, self.awaited)

    def frame(self, raw: DumpedFrame, *, is_first_thread: bool) -> StackFrame:
        function, file = shorten(raw.name, MAX_NAME), shorten(raw.filename, MAX_NAME)
        if raw.module is not None:
            return StackFrame(function=function, file=file, line=raw.line or None, native=True)
        values = raw.locals or ()
        awaited = self.loop_at(raw) if is_first_thread else source_hints.Awaited()
        held = () if is_first_thread else (v.addr for v in values if v.addr in self.receivers)
        return StackFrame(
            function=function,
            file=file,
            file_end=None if file == raw.filename else raw.filename[-MAX_NAME:],
            line=raw.line or None,
            source=self.source(raw),
            digest=zlib.crc32("".join(local.repr or "" for local in values).encode()),
            numbers=_numbers(raw),
            receiver=_receiver(raw) if is_first_thread and self.receivers else 0,
            awaited_names=awaited.names,
            checks_threads=awaited.checks_threads,
            holds=tuple(held),
            mentions=() if is_first_thread else self.mentions(raw.filename, raw.line),
        )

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
        tid, frames = self.tids[raw.thread_id], _within_limit(raw.frames)
        return ThreadStack(
            tid=tid,
            name=raw.thread_name and shorten(raw.thread_name, MAX_NAME),
            frames=tuple(self.frame(f, is_first_thread=tid == self.process.pid) for f in frames),
            timeout=self.timeout(frames),
            daemon=self.is_daemon(frames),
            joins=self.joined_thread(frames),
        )


def parse_dump(process: ProcessSample, output: bytes, native: bool) -> Stack:
    try:
        raw = py_spy.parse_threads(output)
    except DumpError as error:
        return Stack(pid=process.pid, native=native, error=str(error))
    with Memory(process.pid) as memory:
        reader = _Reader(process, memory, raw)
        threads = map(reader.thread, reader.threads)
        ordered = sorted(threads, key=lambda thread: thread.tid != process.pid)
    cut = {*reader.tids.values()} - {thread.tid for thread in ordered}
    return Stack(
        pid=process.pid,
        native=native,
        threads=tuple(ordered),
        cut=tuple(sorted(filter(None, cut))),
        alarm_files=tuple(
            f for f, lines in reader.sources.items() if source_hints.sets_alarm(lines)
        ),
    )


def _require_dumpable(process: ProcessSample, native: bool) -> None:
    if not process.python:
        raise DumpError(NOT_PYTHON)
    if (count := len(process.threads)) > py_spy.MAX_THREADS:
        raise DumpError(f"it has {count} threads, and py-spy reads at most {py_spy.MAX_THREADS}")
    if native and (process.traced or any(t.state in "TtD" for t in process.threads)):
        raise DumpError("it cannot be paused in its present state")


def read_stack(process: ProcessSample, *, native: bool, deadline: float) -> Stack:
    """Only a native stack pauses the process."""
    try:
        _require_dumpable(process, native)
        output = py_spy.dump(process.pid, native=native, deadline=deadline)
    except DumpError as error:
        is_running = procfs.is_running(process.pid, process.start)
        reason = str(error) if is_running else "it exited before it could be read"
        return Stack(pid=process.pid, native=native, error=reason)
    return parse_dump(process, output, native)
