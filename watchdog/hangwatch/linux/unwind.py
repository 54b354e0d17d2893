"""Walks a copy of a native stack, by the tables that every library has for C++ exceptions.

They are read from the process's memory, so that a stripped, deleted or hidden file will do.
"""

import bisect
import functools
import io
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from hangwatch.linux import procfs, symbols
from hangwatch.linux.memory import WORD, Memory
from hangwatch.linux.sampler import PROGRAM_COUNTER, STACK_POINTER

MAX_FRAMES = 128
_CODE = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) ..x. \S+ \S+ \d+ +(/.*|\[vdso\])$", re.MULTILINE)
_SEGMENT = struct.Struct("<I12xQ32x")
_LOAD, _GNU_EH_FRAME, _MAX_SEGMENTS = 1, 0x6474E550, 64
# Version 1, with the encodings that every linker writes.
_INDEX_HEADER = b"\x01\x1b\x03\x3b"
_MAX_ENTRY_BYTES = 1 << 14
# arm64 signs a return address in the bits above these.
_ADDRESS_BITS = (1 << 48) - 1


class Call(NamedTuple):
    """A frame at `address`, in the function that begins `function` bytes into the loaded `file`.

    One that `is_outermost` has no caller.
    """

    address: int
    file: str
    function: int | None = None
    is_outermost: bool = False


class _Rules(NamedTuple):
    """How to find the caller's registers: a row for each range of a function's `size` bytes."""

    size: int
    starts: list[int]
    rows: list[dict[Any, Any]]
    return_register: int


@functools.lru_cache(maxsize=1024)
def _decoded(common: bytes, own: bytes) -> _Rules | None:
    """`common` is a CIE, and `own` an FDE without its length and its pointer to that."""
    from elftools.dwarf.callframe import CallFrameInfo
    from elftools.dwarf.structs import DWARFStructs

    data = common + struct.pack("<II", len(own) + 4, len(common) + 4) + own
    structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=WORD)
    try:
        entries: list[Any] = CallFrameInfo(
            io.BytesIO(data), len(data), 0, structs, for_eh_frame=True
        ).get_entries()
        cie, fde = entries
        rows = fde.get_decoded().table
        starts = [row["pc"] - fde["initial_location"] for row in rows]
        return _Rules(fde["address_range"], starts, rows, cie["return_address_register"])
    except Exception:  # A job's memory can break the parser in any way.
        return None


class Unwinder:
    def __init__(self, pid: int, memory: Memory) -> None:
        maps = symbols.read_maps(pid)
        self._memory, self._bases = memory, symbols.load_addresses(maps)
        self._code = [
            (int(start, 16), int(end, 16), procfs.decode(path))
            for start, end, path in _CODE.findall(maps)
        ]
        self._found: dict[int, tuple[Call, _Rules | None, int]] = {}

    def _index(self, base: int) -> int:
        """The address of the file's sorted list of functions."""
        first, count = self._memory.unpack("<32xQ16xH", base) or (0, 0)
        data = self._memory.read(base + first, min(count, _MAX_SEGMENTS) * _SEGMENT.size)
        segments = list(_SEGMENT.iter_unpack(data[: len(data) - len(data) % _SEGMENT.size]))
        origin = min((at for kind, at in segments if kind == _LOAD), default=0)
        found = (at for kind, at in segments if kind == _GNU_EH_FRAME)
        return next((base + at - (origin & -procfs.PAGE_BYTES) for at in found), 0)

    def _entry(self, address: int) -> bytes:
        (length,) = self._memory.unpack("<I", address) or (0,)
        return self._memory.read(address, length + 4) if length <= _MAX_ENTRY_BYTES else b""

    def _function(self, base: int, address: int) -> tuple[int, _Rules | None]:
        memory, index = self._memory, self._index(base)
        if memory.read(index, 4) != _INDEX_HEADER:
            return 0, None

        def listed(number: int) -> tuple[int, ...]:
            return memory.unpack("<ii", index + 12 + 8 * number) or (0, 0)

        (count,) = memory.unpack("<I", index + 8) or (0,)
        number = bisect.bisect_right(range(count), address - index, key=lambda n: listed(n)[0])
        start, at = (index + offset for offset in listed(number - 1))
        own = self._entry(at) if number else b""
        common = self._entry(at + 4 - int.from_bytes(own[4:8], "little")) if own else b""
        rules = _decoded(common, own[8:]) if common else None
        return start, rules if rules and address - start < rules.size else None

    def _locate(self, address: int) -> tuple[Call, _Rules | None, int]:
        """Also gives the distance from the start of the function."""
        at = bisect.bisect_right(self._code, address, key=lambda span: span[0]) - 1
        if at < 0 or address >= self._code[at][1]:
            return Call(address, ""), None, 0
        base, _, file = self._code[at]
        base = self._bases.get(file, base)
        start, rules = self._function(base, address)
        return Call(address, file, start - base if rules else None), rules, address - start

    def calls(self, registers: dict[int, int], stack: bytes) -> Iterator[Call]:
        """Innermost first, as far as they can be followed. `stack` begins at the stack pointer."""
        bottom, address = registers[STACK_POINTER], registers[PROGRAM_COUNTER]
        for _ in range(MAX_FRAMES):
            if address not in self._found:
                self._found[address] = self._locate(address)
            call, rules, offset = self._found[address]
            if rules is None or not rules.rows:
                yield call
                return
            row = rules.rows[bisect.bisect_right(rules.starts, offset) - 1]
            returns = row.get(rules.return_register)
            is_outermost = returns is not None and returns.type == "UNDEFINED"
            yield call._replace(is_outermost=is_outermost)
            registers = _of_caller(row, registers, stack, bottom)
            if is_outermost or rules.return_register not in registers:
                return
            # A call may be its function's last instruction.
            address = (registers[rules.return_register] & _ADDRESS_BITS) - 1


def _of_caller(
    row: dict[Any, Any], registers: dict[int, int], stack: bytes, bottom: int
) -> dict[int, int]:
    """Without those that are unknown. Rules that are DWARF expressions are not followed."""
    rule = row["cfa"]
    if rule is None or rule.reg not in registers or rule.offset is None:
        return {}
    frame, found = registers[rule.reg] + rule.offset, dict(registers)
    for number, rule in row.items():
        if not isinstance(number, int) or rule.type == "SAME_VALUE":
            continue
        found.pop(number, None)
        if rule.type == "REGISTER" and rule.arg in registers:
            found[number] = registers[rule.arg]
        elif rule.type == "OFFSET" and 0 <= (at := frame + rule.arg - bottom) <= len(stack) - WORD:
            found[number] = int.from_bytes(stack[at : at + WORD], "little")
    return found | {STACK_POINTER: frame}
