"""A process's memory during one look: cached by the page, and rationed."""

import contextlib
import struct
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

from hangwatch.cpython.errors import Exhausted
from hangwatch.cpython.footprint import PAGE, Footprint, Read

MAX_TRAIL = 2048
_MAX_PAGES = 2048
# Reads from the cache take time too, and a cycle in the job's memory needs no others.
_HITS_PER_READ = 8
_RESERVE_READS = 100_000
_BLANK = bytes(PAGE)
_WORD = struct.Struct("<Q")
_SIGNED = struct.Struct("<q")
_FEW_WORDS = [struct.Struct(f"<{count}Q") for count in range(65)]
_T = TypeVar("_T")

# None stands for anything but a cached read that an answer has depended on.
Trail = deque[Read | None]


class Source(Protocol):
    def read(self, address: int, size: int) -> bytes: ...

    def close(self) -> None: ...


class Pages:
    """What cannot be read is all zeros, which every reader takes for NULL or for empty."""

    def __init__(self, source: Source, reads: int) -> None:
        self._source = source
        self._pages: dict[int, bytes] = {}
        self.trail: Trail = deque(maxlen=0)
        self._left = reads * _HITS_PER_READ
        self._reserve: int | None = _RESERVE_READS * _HITS_PER_READ

    def close(self) -> None:
        """A later read would open the process again, and nobody would close it."""
        self._source.close()
        self._pages.clear()
        self._left, self._reserve = -1, None

    def allow(self, reads: int) -> None:
        if self._reserve is not None:
            self._left = reads * _HITS_PER_READ

    def charge(self, hits: int) -> None:
        self._left -= hits
        if self._left < 0:
            raise Exhausted("the process takes too much reading")

    @contextlib.contextmanager
    def on_reserve(self) -> Iterator[None]:
        """For what is kept across looks, so that a ration reaches as far in the first look.

        It is read afresh. A page that was cached earlier may be older than the object, and what
        was made of it would stay wrong.
        """
        if self._reserve is None:
            yield
            return
        ration, self._left, self._reserve = self._left, self._reserve, None
        trail, self.trail = self.trail, deque(maxlen=0)
        pages, self._pages = self._pages, {}
        try:
            yield
        finally:
            self.trail, self._pages = trail, pages
            self._left, self._reserve = ration, self._left

    @property
    def left(self) -> int:
        return self._left

    def traced(self, work_out: Callable[[], _T]) -> tuple[_T, Trail]:
        """With the trail of its reads, which is cut short if it has `MAX_TRAIL` of them."""
        outer, self.trail = self.trail, deque(maxlen=MAX_TRAIL)
        try:
            return work_out(), self.trail
        finally:
            self.trail = outer

    def forget(self) -> None:
        self._pages.clear()
        self.trail.append(None)

    def gather(self, footprint: Footprint) -> bytes:
        cached, parts = self._pages.get, list[bytes]()
        for number, picker in footprint:
            parts += picker.unpack_from(cached(number) or self._fetch(number))
        return b"".join(parts)

    def fresh(self, address: int, size: int) -> bytes:
        self.charge(_HITS_PER_READ * (1 + size // PAGE))
        self.trail.append(None)
        return self._source.read(address, size).ljust(size, b"\0")

    def _fetch(self, number: int) -> bytes:
        self.charge(_HITS_PER_READ)
        if len(self._pages) >= _MAX_PAGES:
            self.forget()
        page = self._source.read(number * PAGE, PAGE)
        page = self._pages[number] = page if len(page) == PAGE else _BLANK
        return page

    def read(self, address: int, size: int) -> bytes:
        if size > PAGE:
            return self.fresh(address, size)
        self.trail.append((address, size))
        self._left -= 1
        page = self._pages.get(address >> 12)
        if page is None or self._left < 0:
            page = self._fetch(address >> 12)
        start = address & 4095
        if start + size <= PAGE:
            return page[start : start + size] if size > 0 else b""
        return page[start:] + self.read(address - start + PAGE, start + size - PAGE)

    # These two repeat `read` because most of a look's time is spent in them.
    def unpack(self, shape: struct.Struct, address: int) -> tuple[Any, ...]:
        self.trail.append((address, shape))
        self._left -= 1
        page = self._pages.get(address >> 12)
        if page is None or self._left < 0:
            page = self._fetch(address >> 12)
        try:
            return shape.unpack_from(page, address & 4095)
        except struct.error:
            return shape.unpack(self.read(address, shape.size))

    def word(self, address: int) -> int:
        self.trail.append((address, 8))
        self._left -= 1
        page = self._pages.get(address >> 12)
        if page is None or self._left < 0:
            page = self._fetch(address >> 12)
        try:
            value: int = _WORD.unpack_from(page, address & 4095)[0]
        except struct.error:
            value = _WORD.unpack(self.read(address, 8))[0]
        return value

    def signed(self, address: int) -> int:
        value: int = self.unpack(_SIGNED, address)[0]
        return value

    def words(self, address: int, count: int) -> tuple[int, ...]:
        if count <= 0:
            return ()
        if count < len(_FEW_WORDS):
            return self.unpack(_FEW_WORDS[count], address)
        self.charge(count // 8)
        return struct.unpack(f"<{count}Q", self.read(address, count * 8))

    def c_string(self, address: int) -> str:
        return self.read(address, 128).partition(b"\0")[0].decode(errors="replace")
