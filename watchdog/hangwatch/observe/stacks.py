"""Stacks from py-spy. Locals are read for a few numbers and then dropped."""

import functools
import re
import struct
import zlib
from collections import Counter
from collections.abc import Sequence

import msgspec

from hangwatch.cpython import objects, source_hints
from hangwatch.incident.model import Frame
from hangwatch.linux import jobfiles, procfs
from hangwatch.linux.memory import Memory
from hangwatch.linux.tools import py_spy_path, run_tool
from hangwatch.observe.model import Number, ProcessSample, Stack, ThreadStack
from hangwatch.text import shorten

MAX_THREADS = 256
MAX_FRAMES = 200
MAX_NAME = 400
_MAX_SOURCE_BYTES = 2 << 20
_MAX_SOURCE_FILES = 64
_MAX_RANK = 1 << 17
_ATTEMPTS = 3
_PY_SPY_THREADS = 4096
_NOT_USER_CODE = re.compile(
    r"/(?:site|dist)-packages/|/lib(?:64)?/python\d[\d.]*t?/|^<frozen |^<shim>"
    r"|/bin/(?:pytest|py\.test|torchrun|deepspeed|accelerate)$"
)
_GENERATED_ENTRY = re.compile(r"from multiprocessing\.|exec\(eval\(sys\.stdin|^\[pytest-xdist")
_NAMED_NUMBERS = re.compile(r"rank|world|nprocs|^(?:group_)?(?:src|dst)$")


class _Local(msgspec.Struct):
    name: str
    addr: int = 0
    arg: bool = False
    repr: str | None = None


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int = 0
    module: str | None = None
    locals: list[_Local] | None = None


class _Thread(msgspec.Struct):
    thread_id: int
    frames: list[_Frame]
    thread_name: str | None = None
    os_thread_id: int | None = None


def _most_telling(threads: Sequence[_Thread]) -> Sequence[_Thread]:
    """Within the limit and in their order. Most of a crowd are alike, so rare stacks stay."""
    if len(threads) <= MAX_THREADS:
        return threads
    shapes = [tuple((f.filename, f.line) for f in thread.frames) for thread in threads]
    counts = Counter(shapes)
    rarest = sorted(range(len(threads)), key=lambda at: (at > 0, counts[shapes[at]]))
    return [threads[at] for at in sorted(rarest[:MAX_THREADS])]


class _Reader:
    """Turns py-spy's threads into ours, for one process."""

    def __init__(self, process: ProcessSample, memory: Memory, raw: Sequence[_Thread]) -> None:
        self.process, self.memory, self.threads = process, memory, _most_telling(raw)
        self.host_tids = {sample.inner_tid: sample.tid for sample in process.threads}
        self.tids = {thread.thread_id: self.find_tid(thread) for thread in raw}
        self.sources: dict[str, list[bytes]] = {}
        self.has_generated_entry = bool(_GENERATED_ENTRY.search(" ".join(process.argv)))

    def find_tid(self, thread: _Thread) -> int | None:
        """py-spy has no tid before Python 3.11, and a container's is not ours."""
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
        if name not in self.sources and len(self.sources) < _MAX_SOURCE_FILES:
            data = jobfiles.read_file(self.process.pid, name, _MAX_SOURCE_BYTES) or b""
            self.sources[name] = data.splitlines()
        return self.sources.get(name, [])

    def source(self, frame: _Frame) -> str | None:
        lines = self.lines(frame.filename)
        if not 0 < frame.line <= len(lines):
            return None
        return shorten(procfs.decode(lines[frame.line - 1]).lstrip("\ufeff").strip(), 200)

    def is_user_code(self, frame: _Frame) -> bool:
        is_generated = self.has_generated_entry and frame.filename == "<string>"
        return not (
            frame.module is not None or is_generated or _NOT_USER_CODE.search(frame.filename)
        )

    def frame(self, raw: _Frame) -> Frame:
        user = self.is_user_code(raw)
        return Frame(
            function=shorten(raw.name, MAX_NAME),
            file=shorten(raw.filename, MAX_NAME),
            line=raw.line or None,
            native=raw.module is not None,
            user=user,
            source=self.source(raw) if user else None,
        )

    def timeout(self, frames: Sequence[_Frame]) -> float | None:
        for frame in frames[:4]:
            for local in frame.locals or ():
                if local.name == "timeout":
                    return objects.timedelta_seconds(self.memory, local.addr)
        return None

    def joined_thread(self, frames: Sequence[_Frame]) -> int | None:
        for frame in frames[:3]:
            is_join = frame.name.endswith(("join", "_wait_for_tstate_lock"))
            if is_join and frame.filename.endswith("/threading.py") and frame.locals:
                address = frame.locals[0].addr
                found = objects.thread_identifier(self.memory, address, self.tids)
                return self.tids[found] if found else None
        return None

    def is_daemon(self, frames: Sequence[_Frame]) -> bool | None:
        if not (frames and frames[-1].name.endswith("_bootstrap") and frames[-1].locals):
            return None
        return objects.is_daemon(self.memory, frames[-1].locals[0].addr)

    def feeders(self, waiter: _Thread) -> tuple[int, ...]:
        """Threads that hold the object that `waiter` waits on, or whose code names it."""
        own = [frame for frame in waiter.frames if self.is_user_code(frame)]
        if not own or len(self.threads) == 1:
            return ()
        called = waiter.frames[: waiter.frames.index(own[0])]
        awaited = called[-1].locals[0].addr if called and called[-1].locals else None
        names = source_hints.awaited_names(self.lines(own[0].filename), own[0].line)

        @functools.cache
        def mentions(file: str, line: int) -> bool:
            return source_hints.function_mentions(self.lines(file), line, names)

        return tuple(
            tid
            for other in self.threads
            if other is not waiter and (tid := self.tids[other.thread_id])
            if any(
                any(local.addr == awaited for local in frame.locals or ())
                or mentions(frame.filename, frame.line)
                for frame in other.frames[:MAX_FRAMES]
                if self.is_user_code(frame)
            )
        )

    def thread(self, raw: _Thread) -> ThreadStack:
        kept = raw.frames
        if len(kept) > MAX_FRAMES:
            gap = _Frame(f"[{len(kept) - MAX_FRAMES} frames cut]", "<frozen cut>")
            kept = [*kept[: MAX_FRAMES // 2], gap, *kept[-MAX_FRAMES // 2 :]]
        frames = tuple(map(self.frame, kept))
        digest, numbers = 0, []
        for frame, original in zip(frames, kept, strict=True):
            for local in original.locals or ():
                text = local.repr or ""
                if frame.user or local.name == "work_item":  # An executor's present task.
                    digest = zlib.crc32(text.encode(), digest)
                if _is_wanted(local, frame) and re.fullmatch(r"\d{1,6}", text, re.ASCII):
                    function = frame.function.rpartition(".")[2]
                    numbers.append(
                        Number(function=function, name=local.name, value=int(text), user=frame.user)
                    )
        return ThreadStack(
            tid=self.tids[raw.thread_id],
            name=raw.thread_name and shorten(raw.thread_name, MAX_NAME),
            frames=frames,
            digest=digest,
            numbers=tuple(number for number in numbers if number.value < _MAX_RANK)[:64],
            timeout=self.timeout(kept),
            daemon=self.is_daemon(kept),
            joins=self.joined_thread(kept),
            feeders=self.feeders(raw) if self.tids[raw.thread_id] == self.process.pid else (),
        )


def _is_wanted(local: _Local, frame: Frame) -> bool:
    """By its name, or as an argument that may number sibling processes."""
    is_entry = frame.user or frame.file.endswith("torch/multiprocessing/spawn.py")
    return bool(_NAMED_NUMBERS.search(local.name)) or (local.arg and is_entry)


def parse_dump(process: ProcessSample, output: bytes, native: bool) -> Stack:
    try:
        raw = msgspec.json.decode(procfs.decode(output), type=list[_Thread])
    except (msgspec.MsgspecError, RecursionError):
        return Stack(pid=process.pid, native=native, error="py-spy's output could not be parsed")
    # A thread that could not be started leaves a state with no frames and its starter's id.
    running = {thread.thread_id for thread in raw if thread.frames}
    raw = [thread for thread in raw if thread.frames or thread.thread_id not in running]
    # py-spy lists the newest thread first.
    with Memory(process.pid) as memory:
        reader = _Reader(process, memory, raw[::-1][:_PY_SPY_THREADS])
        threads = map(reader.thread, reader.threads)
        ordered = sorted(threads, key=lambda thread: thread.tid != process.pid)
    sets_alarm = any(map(source_hints.sets_alarm, reader.sources.values()))
    cut = {*reader.tids.values()} - {thread.tid for thread in ordered}
    return Stack(
        pid=process.pid,
        native=native,
        threads=tuple(ordered),
        cut=tuple(sorted(filter(None, cut))),
        sets_alarm=sets_alarm,
    )


def _failure(code: int, errors: bytes) -> str:
    message = procfs.decode(errors).strip().partition("\n")[0].removeprefix("Error: ")
    if re.search(rb"(?i)permission denied|not permitted", errors):
        return "permission denied; run `hangwatch doctor` for the remedy"
    return f"py-spy failed: {shorten(message, 200) or f'exit code {code}'}"


def _obstacle(process: ProcessSample, native: bool) -> str | None:
    if not process.python:
        return "not a Python process"
    if py_spy_path() is None:
        return "py-spy is not installed beside hangwatch"
    if len(process.threads) > _PY_SPY_THREADS:
        return f"it has {len(process.threads)} threads, and py-spy reads at most {_PY_SPY_THREADS}"
    if native and (process.traced or any(t.state in "TtD" for t in process.threads)):
        return "it cannot be paused in its present state"
    return None


def read_stack(process: ProcessSample, *, native: bool, deadline: float) -> Stack:
    """Only a native stack pauses the process."""
    error = _obstacle(process, native)
    if error is None:
        mode = ["--native"] if native else ["--nonblocking", "--locals"]
        command = [str(py_spy_path()), "dump", "--json", "--pid", str(process.pid)]
        # A running interpreter can change under a read that does not pause it, and an odd local
        # can fail a whole dump.
        for attempt in range(1 if native else _ATTEMPTS):
            flags = mode if attempt < _ATTEMPTS - 1 else mode[:1]
            try:
                result = run_tool([*command, *flags], deadline, pauses=native)
            except OSError as failure:
                error = f"py-spy could not be started: {failure.strerror}"
                break
            if result.code == 0:
                return parse_dump(process, result.output, native)
            if result.code is None:
                error = f"py-spy did not answer within {deadline:g}s"
                break
            error = _failure(result.code, result.errors)
    if not procfs.is_running(process.pid, process.start):
        error = "it exited before it could be read"
    return Stack(pid=process.pid, native=native, error=error)
