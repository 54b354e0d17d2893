"""The process's end of its channel: a memfd that the watcher finds in /proc/PID/fd.

Any thread or signal handler may call this code at any moment, so it never waits for a lock.
"""

from __future__ import annotations

import os
from _thread import allocate_lock
from itertools import chain, count
from time import monotonic

from hangwatch.injob import layout
from hangwatch.injob.watchers import Watchers

TYPE_CHECKING = False  # importing typing would cost more than all of this package
if TYPE_CHECKING:
    from mmap import mmap

_RETRY_SECONDS = 1.0
_SEARCHED_DESCRIPTORS = 1024


class Descriptor:
    """A descriptor of ours, which the job may close and whose number it may use again."""

    def __init__(self, number: int) -> None:
        self.number = number
        status = os.fstat(number)
        self._device, self._inode = status.st_dev, status.st_ino

    def is_ours(self) -> bool:
        try:
            status = os.fstat(self.number)
        except OSError:
            return False
        return status.st_ino == self._inode and status.st_dev == self._device


def _find_duplicate(fd: int, expected: int) -> Descriptor | None:
    """Another thread may have taken the expected number meanwhile, or freed a lower one."""
    for number in chain([expected], range(3, expected + _SEARCHED_DESCRIPTORS)):
        try:
            if number != fd and os.path.sameopenfile(fd, number):
                return Descriptor(number)
        except OSError:
            continue
    return None


def _create_memory() -> tuple[mmap, Descriptor]:
    import fcntl
    from mmap import mmap

    fd = os.memfd_create(layout.NAME, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    temporary = [fd]
    try:
        os.ftruncate(fd, layout.SIZE)
        # Touching a mapping beyond the end of its file is fatal.
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
        # mmap keeps a duplicate, at the lowest free number. That is the one the watcher finds,
        # and it must not stand in for a closed standard stream.
        while (lowest := os.dup(fd)) <= 2:
            temporary.append(lowest)
        os.close(lowest)
        memory = mmap(fd, layout.SIZE)
        if (duplicate := _find_duplicate(fd, lowest)) is None:
            memory.close()
            raise OSError("the mapping has no descriptor")
        return memory, duplicate
    finally:
        for number in temporary:
            os.close(number)


def _carry_over(old: list[int] | memoryview, new: list[int] | memoryview) -> None:
    for word in (layout.BEATS_WORD, layout.PHASE_WORD, *layout.MOMENT_WORDS):
        new[word] = old[word]


class Outlet:
    """What this process tells its watcher, and hears from it. Opened on first use."""

    def __init__(self) -> None:
        self.watchers = Watchers()
        self._abandoned: list[mmap] = []
        self._mapped: tuple[mmap, Descriptor] | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.next_beat = count(1).__next__
        self._records: dict[int, bytes] = {}
        self._opening = allocate_lock()
        self._retry_at = 0.0
        self._unmap()

    def _unmap(self) -> None:
        # Until there is a channel, beats land here and the raised word sends them to attend().
        stand_in = [0] * layout.WORD_COUNT
        stand_in[layout.GREETED_WORD] = 1
        self.words: list[int] | memoryview = stand_in
        self._verdicts_taken = 0
        mapped, self._mapped = self._mapped, None
        if mapped and not mapped[1].is_ours():
            # Freeing the mapping would close a descriptor that is now the job's.
            self._abandoned.append(mapped[0])

    def after_fork(self) -> None:
        """Drop the parent's channel, which closes it: the child speaks only for itself."""
        self._start_afresh()
        self.watchers.permit_tracing()

    def attend(self) -> None:
        """Open the channel if there is none, or the job has closed it, and notice a greeting."""
        mapped = self._mapped
        if not (mapped and mapped[1].is_ours()):
            if monotonic() >= self._retry_at:
                self._open()
        else:
            self.notice_greeting()

    def notice_greeting(self) -> None:
        if self._mapped and self.words[layout.GREETED_WORD]:
            self.words[layout.GREETED_WORD] = 0
            if len(fields := self._read(layout.GREETING_SLOT)) == 2:
                self.watchers.add(*fields)

    def _open(self) -> None:
        opening = self._opening
        if not opening.acquire(blocking=False):
            return
        try:
            if self._mapped and self._mapped[1].is_ours():
                return
            earlier = self.words
            self._unmap()
            _carry_over(earlier, self.words)
            memory, descriptor = _create_memory()
            words = memoryview(memory).cast("Q")
            words[layout.PID_WORD] = os.getpid()
            _carry_over(self.words, words)
            self.words, self._mapped = words, (memory, descriptor)
            for slot in tuple(self._records):
                self._write(slot)
            words[layout.MAGIC_WORD] = layout.MAGIC
        except Exception:
            # No descriptors left, no memfd, not Linux: none of it is the job's problem.
            self._retry_at = monotonic() + _RETRY_SECONDS
        finally:
            opening.release()

    def publish(self, slot: int, *fields: str) -> None:
        self._records[slot] = layout.pack(*fields)
        self._write(slot)

    def _write(self, slot: int) -> None:
        start, written = slot * layout.SLOT_BYTES, None
        # Go round again if another thread published meanwhile, so that the newest record stays.
        while (mapped := self._mapped) and (record := self._records.get(slot, b"")) is not written:
            mapped[0][start : start + len(record)] = written = record

    def _read(self, slot: int) -> list[str]:
        if not (mapped := self._mapped):
            return []
        memory, start = mapped[0], slot * layout.SLOT_BYTES
        size = layout.record_bytes(memory[start : start + layout.HEADER_BYTES])
        try:
            return layout.unpack(memory[start : start + size])
        except ValueError:
            return []

    def take_verdicts(self) -> dict[str, str]:
        """The messages posted since the last call, by test. "" stands for no test."""
        posted, taken = self.words[layout.VERDICTS_WORD], self._verdicts_taken
        if posted == taken:
            return {}
        self._verdicts_taken = posted
        numbers = range(max(taken, posted - layout.VERDICT_SLOTS), posted)
        records = (self._read(layout.verdict_slot(number)) for number in numbers)
        return {fields[0]: fields[1] for fields in records if len(fields) == 2}


outlet = Outlet()
outlet.watchers.read_environment()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=outlet.after_fork)
