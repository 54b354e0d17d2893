"""Whether a thread has woken, on a kernel that does not count that, as gVisor does not.

A thread that runs leaves other values on its native stack, so a checksum of that stands in for
the counter. A tight loop may not, so where no Python state can be read, the heap is added.
"""

import re
import struct
import zlib
from collections.abc import Collection

from hangwatch.linux import symbols
from hangwatch.linux.memory import Memory

_CHUNK_BYTES = 32 << 10
_MAX_STACK_BYTES = 1 << 20
_FIRST_STACK = re.compile(rb"^[0-9a-f]+-([0-9a-f]+) .*\[stack\]$", re.MULTILINE)
# Every other thread's stack lies just above a guard page.
_GUARDED = re.compile(
    rb"-([0-9a-f]+) ---p 0+ \S+ 0 *\n\1-([0-9a-f]+) rw-p 0+ \S+ 0 *$", re.MULTILINE
)
_WRITABLE = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) rw-p ", re.MULTILINE)
_BYTES_AT_EACH_END = 512 << 10
# libc's record of the thread is at the top, with its tid among the first fields.
_RECORD_BYTES = 4096


def _stack_tops(pid: int, maps: bytes, tids: Collection[int], memory: Memory) -> dict[int, int]:
    tops = {pid: int(first[1], 16)} if (first := _FIRST_STACK.search(maps)) else {}
    for top in (int(end, 16) for _, end in _GUARDED.findall(maps)):
        record = memory.read(start := top - _RECORD_BYTES, _RECORD_BYTES)
        words = struct.unpack_from(f"{len(record) // 8}Q", record)
        # The record begins with its own address.
        at = next((8 * n for n, word in enumerate(words) if word == start + 8 * n), len(record))
        numbers = struct.unpack_from(f"{(len(record) - at) // 4}i", record, at)
        glibc_first = (*numbers[180:181], *numbers[:16])
        if tid := next((number for number in glibc_first if number in tids), None):
            tops[tid] = top
    return tops


def _checksum(memory: Memory, top: int) -> int:
    """Down to the first part that has never been used."""
    checksum = 0
    for end in range(top, top - _MAX_STACK_BYTES, -_CHUNK_BYTES):
        chunk = memory.read(end - _CHUNK_BYTES, _CHUNK_BYTES)
        if chunk.count(0) == len(chunk):
            break
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _heap_checksum(pid: int, memory: Memory) -> int:
    """The first three writable mappings are the program's data, its zeroed data and its heap."""
    checksum = 0
    for start, end in _WRITABLE.findall(symbols.read_maps(pid))[:3]:
        low, high = int(start, 16), int(end, 16)
        size = min(high - low, _BYTES_AT_EACH_END)
        for at in sorted({low, high - size}):
            checksum = zlib.crc32(memory.read(at, size), checksum)
    return checksum


class Wakes:
    """For one process, until it calls exec."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._tops: dict[int, int | None] = {}
        self._checksums: dict[int, int] = {}

    def woken(self, tids: Collection[int], memory: Memory, *, is_python: bool) -> set[int]:
        """Those that have run since the last call."""
        if not self._tops.keys() >= {*tids}:
            found = _stack_tops(self._pid, symbols.read_maps(self._pid), tids, memory)
            self._tops = dict.fromkeys(tids) | self._tops | found
        self._tops = {tid: self._tops[tid] for tid in tids}
        before = self._checksums
        self._checksums = {tid: _checksum(memory, top) for tid, top in self._tops.items() if top}
        if self._pid in self._checksums and not is_python:
            self._checksums[self._pid] ^= _heap_checksum(self._pid, memory)
        return {tid for tid, now in self._checksums.items() if before.get(tid, now) != now}

    def note_stack_pointer(self, tid: int, address: int) -> None:
        """For a thread whose stack could not be found."""
        self._tops[tid] = self._tops.get(tid) or address + _RECORD_BYTES
