"""Keyed digests of values, which tell whether one has changed and nothing else about it."""

import marshal
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from hangwatch.cpython import attributes, callees, dicts, frames, iterators, values
from hangwatch.cpython.blake import blake2b
from hangwatch.cpython.code_loader import code_at
from hangwatch.cpython.kinds import PACKED, Kind
from hangwatch.cpython.layout import BODY, SIZE
from hangwatch.cpython.look import Look, TypeInfo

MAX_OBJECTS = 256
_MAX_ITEMS, _MAX_ATTRIBUTES = 64, 128
_TEXT_AT_EACH_END = 256
WHOLE_TEXT = 2 * _TEXT_AT_EACH_END  # Of a longer one, a digest has only the length and the ends.
_MAX_SET_NESTING = 4
_MATCH_TEXT, _MATCH_SPAN = 24, 80  # No installed header has the struct, so a test pins these.
_KEYED = blake2b(key=os.urandom(32), digest_size=8)
# The last version of marshal whose output does not depend on identity or on interning.
_BY_VALUE = 2
_DAY, _RECENT_UPTIME = 86400.0, 60.0
_TIMINGS = ("datetime.datetime", "datetime.timedelta")

Blur = Callable[[bytes], bytes]


class Digest(NamedTuple):
    """`is_whole` is false if anything that can change was left unread."""

    value: int
    is_whole: bool


def keyed(data: bytes) -> int:
    hasher = _KEYED.copy()
    hasher.update(data)
    return int.from_bytes(hasher.digest(), "little") >> 1


def combined(digests: Iterable[int]) -> int:
    listed = list(digests)
    return keyed(repr(listed).encode()) if listed else 0


def _is_the_time(number: float) -> bool:
    """Whether it is a recent reading of a clock, in seconds or in a smaller unit."""
    if isinstance(number, float) and 0 <= time.monotonic() - number < _RECENT_UPTIME:
        return True
    now = time.time()
    return number > _DAY and any(abs(number / unit - now) < _DAY for unit in (1, 1e3, 1e6, 1e9))


class _Walk:
    """Breadth first, so that one big attribute cannot crowd out the counter that follows it."""

    __slots__ = ("_blur", "_floats", "_look", "_nesting", "_queue", "_room", "_seen", "is_whole")

    def __init__(self, look: Look, blur: Blur | None, floats: bool) -> None:
        self._look = look
        self._blur = blur
        self._floats = floats
        self._room = MAX_OBJECTS
        self._nesting = 0
        self._queue: list[tuple[int, int]] = []
        self._seen: set[int] = set()
        self.is_whole = True

    def describe(self, address: int, depth: int) -> bytes:
        outer, self._queue = self._queue, [(address, depth)]
        type_of, parts = self._look.type_of, list[Any]()
        for item, levels in self._queue:
            if item:
                info = type_of(item)
                parts += info.name, _READERS[info.kind](self, item, info, levels)
            else:
                parts.append(None)
        self._queue = outer
        return marshal.dumps(parts, _BY_VALUE)

    def _take(self, items: Sequence[int]) -> Sequence[int]:
        if len(items) > self._room:
            items, self.is_whole = items[: self._room], False
        self._room -= len(items)
        return items

    def _add(self, items: Sequence[int], depth: int) -> None:
        self._queue += [(item, depth) for item in self._take(items)]

    def _enters(self, address: int, depth: int) -> bool:
        """Whether to read inside something that can change. Once is enough, as in a cycle."""
        if address in self._seen:
            return False
        if depth <= 0 or self._room <= 0:
            self.is_whole = False
            return False
        self._seen.add(address)
        return True

    def constant(self, address: int, info: TypeInfo, depth: int) -> object:
        return None

    def opaque(self, address: int, info: TypeInfo, depth: int) -> object:
        self.is_whole = False
        self._look.is_torn |= info.kind == "unreadable"
        return self.instance(address, info, depth) if info.is_python else None

    def integer(self, address: int, info: TypeInfo, depth: int) -> object:
        look = self._look
        if (value := values.int_at(look, address)) is not None:
            return None if self._blur and _is_the_time(value) else value
        count = values.digit_count(look, address)
        return count, self._ends(address + SIZE + 8, abs(count), 4)

    def _float(self, value: float) -> object:
        if not self._floats or (self._blur and _is_the_time(value)):
            return None
        return value if value == value else "nan"

    def real(self, address: int, info: TypeInfo, depth: int) -> object:
        return self._float(values.float_at(self._look, address))

    def complex(self, address: int, info: TypeInfo, depth: int) -> object:
        return [self._float(values.float_at(self._look, address + part)) for part in (0, 8)]

    def _ends(self, start: int, count: int, width: int) -> list[bytes]:
        read = self._look.read
        if count <= WHOLE_TEXT:
            return [read(start, count * width)]
        size = _TEXT_AT_EACH_END * width
        return [read(start, size), read(start + count * width - size, size)]

    def text(self, address: int, info: TypeInfo, depth: int) -> object:
        start, count, width = values.characters(self._look, address)
        if not width:
            self.is_whole = False
            return None
        ends = self._ends(start, count, width)
        if self._blur is None:
            return count, ends
        return [self._blur(values.decode(end, width).encode()) for end in ends]

    def binary(self, address: int, info: TypeInfo, depth: int) -> object:
        look = self._look
        count, start = look.word(address + SIZE), address + look.at.bytes_data
        if info.kind == "bytearray":
            start = look.word(address + look.at.bytearray_start)
            self.is_whole &= count <= WHOLE_TEXT
        ends = self._ends(start, count, 1)
        return (count, ends) if self._blur is None else list(map(self._blur, ends))

    def packed(self, address: int, info: TypeInfo, depth: int) -> object:
        if self._blur and info.native in _TIMINGS:
            return None
        return [self._look.read(address + at, size) for at, size in PACKED.get(info.native, ())]

    def match(self, address: int, info: TypeInfo, depth: int) -> object:
        self._add([self._look.word(address + _MATCH_TEXT)], depth)
        return self._look.words(address + _MATCH_SPAN, 2)

    def container(self, address: int, info: TypeInfo, depth: int) -> object:
        look, kind = self._look, info.kind
        count = look.word(address + SIZE + 8 * (kind == "set"))
        own = self._attributes(address, info, depth) if info.is_python else None
        if kind == "tuple":  # Whether equal tuples are one object is an accident.
            self._seen.discard(address)
        if not count or not self._enters(address, depth):
            return count, own
        self.is_whole &= count <= _MAX_ITEMS
        if kind == "set":
            return count, own, self._unordered(address, count, depth - 1)
        if kind == "dict":
            pairs, is_all = dicts.ends(look, dicts.table_of(look, address), _MAX_ITEMS)
            self.is_whole &= is_all
            self._add([part for pair in pairs for part in pair], depth - 1)
        else:
            ends = values.deque_ends if kind == "deque" else values.array_ends
            self._add(ends(look, address, _MAX_ITEMS), depth - 1)
        return count, own

    def _unordered(self, address: int, count: int, depth: int) -> list[bytes]:
        """The order of a set depends on addresses and on its history."""
        scanned = values.MAX_SCANNED if count <= _MAX_ITEMS else 2 * _MAX_ITEMS
        items = values.set_items(self._look, address, scanned)
        if len(items) > _MAX_ITEMS:
            del items[_MAX_ITEMS // 2 : -_MAX_ITEMS // 2]
        self.is_whole &= len(items) == count
        self._nesting += 1
        depth = depth if self._nesting < _MAX_SET_NESTING else 0
        parts = sorted(self.describe(item, depth) for item in self._take(items))
        self._nesting -= 1
        return parts

    def _attributes(self, address: int, info: TypeInfo, depth: int) -> int | None:
        look = self._look
        table = attributes.own_table(look, address, info)
        if depth <= 0:
            self.is_whole &= not (table[0] or info.slots)
            return None
        pairs, is_all = dicts.ends(look, table, _MAX_ATTRIBUTES)
        self.is_whole &= is_all
        held = [look.word(address + offset) for offset in info.slots.values()]
        self._add(held + [value for _, value in pairs], depth - 1)
        return len(pairs)

    def instance(self, address: int, info: TypeInfo, depth: int) -> object:
        if info.name == "object" or not self._enters(address, depth):
            return None
        return self._attributes(address, info, depth)

    def iterator(self, address: int, info: TypeInfo, depth: int) -> object:
        numbers, sources = iterators.position(self._look, address)
        self._add(sources, depth)
        return numbers

    def generator(self, address: int, info: TypeInfo, depth: int) -> object:
        if (frame := frames.generator_frame(self._look, address)) is None:
            return None
        if self._enters(address, depth):
            self._add([*frames.iterators(frame).values(), *frame.locals.values()], depth - 1)
            self._add([frames.awaited(frame)], depth)
        return frame.code.name, frame.offset

    def holder(self, address: int, info: TypeInfo, depth: int) -> object:
        self._add([self._look.word(address + BODY)], depth)
        return None

    def method(self, address: int, info: TypeInfo, depth: int) -> object:
        self._add(self._look.words(address + BODY, 2), depth - 1)
        return None

    def named(self, address: int, info: TypeInfo, depth: int) -> object:
        look = self._look
        if info.kind == "type":
            return look.type_at(address).name
        if info.kind == "module":
            return callees.module_name(look, address)
        if info.kind in ("function", "code"):
            is_code = info.kind == "code"
            loaded = code_at(
                look, address if is_code else look.word(address + look.at.function_code)
            )
            return loaded and loaded.code.name
        found = callees.callee(look, address)
        return found and found.name


_READERS: dict[Kind, Callable[[_Walk, int, TypeInfo, int], object]] = {
    "unreadable": _Walk.opaque,
    "opaque": _Walk.opaque,
    "weakref": _Walk.opaque,
    "wrapper": _Walk.opaque,
    "plain": _Walk.instance,
    "constant": _Walk.constant,
    "int": _Walk.integer,
    "bool": _Walk.integer,
    "float": _Walk.real,
    "complex": _Walk.complex,
    "str": _Walk.text,
    "bytes": _Walk.binary,
    "bytearray": _Walk.binary,
    "packed": _Walk.packed,
    "match": _Walk.match,
    "list": _Walk.container,
    "tuple": _Walk.container,
    "dict": _Walk.container,
    "set": _Walk.container,
    "deque": _Walk.container,
    "iterator": _Walk.iterator,
    "generator": _Walk.generator,
    "awaitable": _Walk.holder,
    "cell": _Walk.holder,
    "method": _Walk.method,
    "type": _Walk.named,
    "module": _Walk.named,
    "code": _Walk.named,
    "function": _Walk.named,
    "builtin": _Walk.named,
    "descriptor": _Walk.named,
    "method_wrapper": _Walk.named,
}


def digest(look: Look, address: int, depth: int, blur: Blur | None, floats: bool) -> Digest:
    walk = _Walk(look, blur, floats)
    return Digest(keyed(walk.describe(address, depth)), walk.is_whole)
