"""Reads the Flight Recorders out of a rank's memory.

That takes nothing in the job, and neither the GIL nor the GPU driver, as torch's own dumps do.
"""

import contextlib
import ctypes
import functools
import itertools
import re
import time
from collections.abc import Iterator
from typing import Any

from hangwatch.cpython.errors import Exhausted, Unreadable
from hangwatch.cpython.heap import Heap
from hangwatch.cpython.interpreter import find_interpreter
from hangwatch.errors import HangwatchError
from hangwatch.libraries import torch
from hangwatch.libraries.matching import is_installed
from hangwatch.linux import procfs, symbol_tables, symbols
from hangwatch.linux.memory import Memory
from hangwatch.observe.frames import MAX_FRAMES
from hangwatch.observe.model import Recorder
from hangwatch.observe.recorder import layouts
from hangwatch.observe.recorder.entries import (
    MAX_GROUPS,
    MAX_NAME,
    MAX_TENSORS,
    Call,
    Entry,
    Group,
    group_records,
)

MAX_ENTRIES = 20_000
_MAX_LIBRARIES, _MAX_PATH = 4, 400
_CALL_NAME = re.compile(r"\w+:[ -~]+")


class UnknownLayout(HangwatchError):
    def __init__(self) -> None:
        super().__init__(
            "this torch keeps it in an unknown form; hangwatch.torch.enable() serves it"
        )


class _Reader:
    def __init__(self, memory: Memory, heap: Heap | None) -> None:
        self._memory, self._heap = memory, heap
        self.is_recording, self.completed_at = False, 0.0

    def _array(self, kind: Any, start: int, count: int) -> Any:
        size = ctypes.sizeof(kind)
        data = self._memory.read(start, max(count, 0) * size)
        return (kind * (len(data) // size)).from_buffer_copy(data)

    def _text(self, string: Any) -> str:
        return procfs.decode(self._memory.string(string.start, MAX_NAME))

    def _items(self, vector: Any, limit: int) -> list[int]:
        return list(self._array(vector.inside._type_, vector.start, min(vector.count, limit)))

    def _site(self, address: int) -> tuple[str, int | None] | None:
        """The innermost line of the user's, or else of a library other than torch."""
        places: list[tuple[str, int | None]] = []
        with contextlib.suppress(Exhausted):
            for traceback in self._array(layouts.Traceback, address, 1):
                start, end = traceback.frames.start, traceback.frames.end
                count = min((end - start) // ctypes.sizeof(layouts.TracedFrame), MAX_FRAMES)
                for frame in self._array(layouts.TracedFrame, start, count):
                    place = self._heap and self._heap.line_of(frame.code, frame.last_instruction)
                    if place and not is_installed(place[0]):
                        return place[0][-_MAX_PATH:], place[1]
                    places += [place] if place and "/torch/" not in place[0] else []
        return next(((file[-_MAX_PATH:], line) for file, line in places), None)

    def _call(self, raw: Any) -> Call:
        if not _CALL_NAME.fullmatch(name := self._text(raw.profiling_name)):
            raise UnknownLayout
        flat = iter(self._items(raw.sizes, MAX_TENSORS**2))
        counts = self._items(raw.input_dims, MAX_TENSORS)
        codes = self._memory.read(raw.input_dtypes.start, len(counts))
        is_over = raw.time_discovered_completed.is_set or (raw.retired and "nccl" not in name)
        return Call(
            name,
            tuple(tuple(itertools.islice(flat, min(max(n, 0), MAX_TENSORS**2))) for n in counts),
            tuple(layouts.DTYPES[c] if c < len(layouts.DTYPES) else f"dtype {c}" for c in codes),
            None if is_over else self._site(raw.traceback[0]),
        )

    def _is_made_of(self, vector: Any, kind: Any) -> bool:
        """That tells a build's layout better than its version does."""
        width = ctypes.sizeof(kind)
        ends = [*self._array(kind, vector.start, 1), *self._array(kind, vector.end - width, 1)]
        names = [_CALL_NAME.fullmatch(self._text(entry.profiling_name)) for entry in ends]
        return (vector.end - vector.start) % width == 0 and len(names) == 2 and all(names)

    def _ring(self, address: int) -> list[Any]:
        """Its latest entries, oldest first."""
        ring = next(iter(self._array(layouts.Ring, address, 1)), None)
        self.is_recording |= bool(ring and ring.is_enabled)
        if ring is None or (size := ring.entries.end - ring.entries.start) <= 0:
            return []
        kind = next((k for k in layouts.entry_types() if self._is_made_of(ring.entries, k)), None)
        if kind is None:
            raise UnknownLayout
        start, width = ring.entries.start, ctypes.sizeof(kind)
        newer = range(min(ring.next, count := size // width))[-MAX_ENTRIES:]
        older = range(max(newer.stop, count - MAX_ENTRIES + len(newer)), count)
        return [
            entry
            for part in (older, newer)
            for entry in self._array(kind, start + part.start * width, len(part))
        ]

    def entries(self, address: int) -> Iterator[Entry]:
        groups: dict[int, Group] = {}
        for raw in self._ring(address):
            if (completed := raw.time_discovered_completed).is_set:
                self.completed_at = max(self.completed_at, completed.value / 1e9)
            if raw.is_p2p:
                continue
            if raw.pg_id not in groups:
                name, description = self._text(raw.pg_name), self._text(raw.pg_description)
                backend = self._text(raw.profiling_name).partition(":")[0]
                groups[raw.pg_id] = Group(name, description, backend, raw.pg_id)
            yield Entry(
                groups[raw.pg_id],
                raw.collective_seq_id,
                raw.time_created / 1e9,
                raw.retired,
                completed.is_set,
                functools.partial(self._call, raw),
            )


def _joined_groups(heap: Heap) -> list[str] | None:
    """None if they cannot be told."""
    with contextlib.suppress(Exhausted):
        module, table = torch.GROUP_NAMES
        if names := heap.attribute(heap.module(module), table):
            texts = (heap.text(name, MAX_NAME) for name in heap.dict_values(names, MAX_GROUPS))
            return list(filter(None, texts))
    return None


def _instances(pid: int, memory: Memory) -> list[int]:
    """gloo and NCCL each have a recorder of their own, which is 0 until it is first used."""
    bases = symbols.load_addresses(symbols.read_maps(pid))
    paths = [path for path in bases if re.search(torch.RECORDER_LIBRARIES, path)]
    return [
        memory.word(bases[path] + offset)
        for path in paths[:_MAX_LIBRARIES]
        for offset in symbol_tables.offsets_of(pid, path, torch.RECORDER_SYMBOL)
    ]


def read_from_memory(pid: int) -> Recorder | None:
    """None if it is in no process group, or records nothing. Raises `UnknownLayout`."""
    with contextlib.ExitStack() as stack:
        memory, heap = stack.enter_context(Memory(pid)), None
        with contextlib.suppress(Unreadable):
            heap = stack.enter_context(find_interpreter(pid).open())
        if (joined := _joined_groups(heap) if heap else None) == []:
            return None
        reader = _Reader(memory, heap)
        entries = [
            entry
            for address in _instances(pid, memory)
            for entry in reader.entries(address)
            if joined is None or entry.group.name in joined
        ]
        if not reader.is_recording:
            return None
        completed_at = reader.completed_at
        return Recorder(
            pid=pid,
            groups=group_records(entries, joined or (), {}),
            idle_seconds=max(time.time() - completed_at, 0.0) if completed_at else None,
        )
