"""Where the bytes lie that an answer was worked out from. While they stay, so does the answer."""

import functools
import re
import struct
from collections.abc import Iterable

PAGE = 4096

# An address, with the size or the shape of what was read there.
Read = tuple[int, int | struct.Struct]
# For each page's number, the shape that picks the bytes out of it.
Footprint = tuple[tuple[int, struct.Struct], ...]


@functools.lru_cache(maxsize=256)
def _members(shape: struct.Struct) -> list[tuple[int, int]]:
    """Its padding is left out, since that covers reference counts, which never rest."""
    spans, start = [], 0
    for member in re.findall(r"\d*[a-zA-Z]", shape.format):
        end = start + struct.calcsize(f"<{member}")
        if not member.endswith("x"):
            spans.append((start, end))
        start = end
    return spans


@functools.lru_cache(maxsize=4096)
def _picker(text: str) -> struct.Struct:
    return struct.Struct(text)


def _merged(spans: list[tuple[int, int]]) -> list[list[int]]:
    merged: list[list[int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(end, merged[-1][1])
        else:
            merged.append([start, end])
    return merged


def footprint_of(reads: Iterable[Read]) -> Footprint:
    spans = []
    for address, size in reads:
        if isinstance(size, int):
            spans.append((address, address + size))
        else:
            spans += [(address + start, address + end) for start, end in _members(size)]
    formats: dict[int, str] = {}
    covered = 0
    for first, end in _merged(spans):
        start = first
        while start < end:
            number, offset = divmod(start, PAGE)
            gap = start - covered if number in formats else offset
            size = min(end - start, PAGE - offset)
            formats[number] = f"{formats.get(number, '')}{gap}x{size}s"
            start = covered = start + size
    return tuple((number, _picker(text)) for number, text in formats.items())
