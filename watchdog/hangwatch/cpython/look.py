"""One look at an interpreter: its memory, what is known of it already, and its objects' types."""

import struct
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from hangwatch.cpython.code import Code
from hangwatch.cpython.footprint import Footprint
from hangwatch.cpython.kinds import KINDS, Kind
from hangwatch.cpython.layout import TYPE, Layout, Offsets
from hangwatch.cpython.pages import Pages, Source

_HEAP_TYPE, _READY, _VALID_VERSION_TAG = 1 << 9, 1 << 12, 1 << 19
_MAX_TYPES, _MAX_BASES, _MAX_SLOTS = 2048, 48, 256
_MEMBER = struct.Struct("<Q8xq16x")


@dataclass(slots=True)
class TypeInfo:
    """`native` is the name of the first type among it and its bases that C defines."""

    address: int = 0
    name: str = ""
    native: str = ""
    kind: Kind = "unreadable"
    is_python: bool = False
    flags: int = 0
    size: int = 0
    item_size: int = 0
    dict_offset: int = 0
    slots: dict[str, int] = field(default_factory=dict)
    signature: tuple[object, ...] = ()


_UNREADABLE = TypeInfo()


class LoadedCode(NamedTuple):
    """`start` and `end` bound a frame's instruction pointer, and `body` is past the prologue."""

    code: Code
    start: int
    body: int
    end: int
    signature: tuple[int, ...]


class Answer(NamedTuple):
    """`value` holds while the bytes in the `footprint` have this keyed `digest`."""

    value: object
    footprint: Footprint
    digest: int
    cost: int


@dataclass
class Runtime:
    """What stays true of a process from one look to the next."""

    layout: Layout
    offsets: Offsets
    address: int
    hash_secret: int
    static_types: dict[int, TypeInfo] = field(default_factory=dict)
    heap_types: dict[int, TypeInfo] = field(default_factory=dict)
    static_dicts: dict[int, int] = field(default_factory=dict)
    codes: dict[int, LoadedCode] = field(default_factory=dict)
    code_bytes: int = 0
    hashes: dict[str, int] = field(default_factory=dict)
    answers: dict[Hashable, Answer] = field(default_factory=dict)


class Look(Pages):
    def __init__(self, runtime: Runtime, source: Source, reads: int) -> None:
        super().__init__(source, reads)
        self.runtime = runtime
        self.layout = runtime.layout
        self.minor = runtime.layout.minor
        self.at = runtime.offsets
        self.codes: dict[int, LoadedCode | None] = {}
        self.is_torn = False  # Whether a digest has met an object that was freed meanwhile.
        self._types = runtime.static_types.copy()

    def main_interpreter(self) -> int:
        """The runtime has it just after the head of the list of all."""
        return self.word(self.runtime.address + self.at.runtime_interpreters + 8)

    def type_of(self, address: int) -> TypeInfo:
        pointer = self.word(address + TYPE)
        return self._types.get(pointer) or self.type_at(pointer)

    def type_at(self, address: int, depth: int = 0) -> TypeInfo:
        if not address or address & 7 or depth > _MAX_BASES:
            return _UNREADABLE
        if (info := self._types.get(address)) is None:
            # A type that is in use stays what it is, so it is left out of the trail.
            info, _ = self.traced(lambda: self._read_type(address, depth))
            self._types[address] = info
        return info

    def _read_type(self, address: int, depth: int) -> TypeInfo:
        record = self.layout.type
        slot_count, name_at, size, item_size, flags, members, base_at, dict_offset = record.arrange(
            self.unpack(record.shape, address)
        )
        if not (flags < 1 << 32 and 0 < size < 1 << 24):
            return _UNREADABLE
        flags &= ~_VALID_VERSION_TAG
        name = self.c_string(name_at)
        base = self.type_at(base_at, depth + 1)
        # 3.9 leaves some of its own types unready, and so without a base.
        if (base is _UNREADABLE or not flags & _READY) and name not in KINDS:
            return _UNREADABLE
        cache = self.runtime.heap_types if flags & _HEAP_TYPE else self.runtime.static_types
        # A class can be freed, and another made in its place. Slots are compared by name's address.
        slot_table = self.read(members, min(slot_count, _MAX_SLOTS) * _MEMBER.size)
        signature = (name, size, flags, dict_offset, slot_table, base)
        if (known := cache.get(address)) and known.signature == signature:
            return known
        info = TypeInfo(address, name, name, "opaque", False, flags, size, item_size, dict_offset)
        info.signature = signature
        info.slots = base.slots
        with self.on_reserve():
            if flags & _HEAP_TYPE and self._is_named_as_a_class(address, name_at):
                info.is_python, info.native, info.kind = True, base.native, base.kind
                if slot_table and len(base.slots) < _MAX_SLOTS:
                    own = _MEMBER.iter_unpack(slot_table)
                    info.slots = base.slots | {self.c_string(at): offset for at, offset in own}
            else:
                info.kind = KINDS.get(name, "opaque" if base.kind == "plain" else base.kind)
        if len(cache) >= _MAX_TYPES:
            cache.clear()
        cache[address] = info
        return info

    def _is_named_as_a_class(self, address: int, name_at: int) -> bool:
        """Only a type that `type()` made has `tp_name` point into its `__name__`."""
        name = self.word(address + self.at.type_heap_name)
        return name_at in (name + self.at.ascii_data, self.word(name + self.at.unicode_utf8))
