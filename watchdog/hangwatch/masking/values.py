"""Secrets that are known by their value, also in pieces and in the usual encodings."""

import base64
import json
import re
from collections.abc import Collection, Iterator
from urllib.parse import quote

from hangwatch.masking.names import Span

# A shorter value, or a shorter piece of one, would match ordinary text.
SHORTEST_VALUE = 6
PIECE = 12
_SHORTEST_CUT_OFF = 3
# Beyond this much, pieces no longer overlap, which bounds the memory and still finds whole values.
_OVERLAPPED_CHARACTERS = 1 << 16
# These are only found whole, since their pieces would match the job's other paths and links.
_PLACE = re.compile(r"(?:~|\.{0,2}|https?:/)/[\w./:@-]{1,400}")
_MAX_PLACES = 64
_CUT = re.compile("…")


def _spellings(value: str) -> set[str]:
    """As logs, test ids, URLs and headers spell it. A log may also put a prefix on each line."""
    data = value.encode(errors="replace")
    spellings = {
        value.strip(),
        value.encode("unicode_escape").decode(),
        json.dumps(value)[1:-1],
        quote(data, safe=""),
        base64.b64encode(data).decode().rstrip("="),
        *map(str.strip, value.splitlines()),
    }
    return {spelling for spelling in spellings if len(spelling) >= SHORTEST_VALUE}


class ValueIndex:
    """A search takes a few lookups for each character of the text, however many values it has."""

    def __init__(self, values: Collection[str]) -> None:
        self._pieces: set[str] = set()
        self._beginnings: set[str] = set()
        self._places: list[str] = []
        overlapped = 0
        for value in sorted(values, key=len):
            if len(self._places) < _MAX_PLACES and _PLACE.fullmatch(value):
                self._places.append(value)
                continue
            for spelling in _spellings(value):
                overlapped += len(spelling)
                self._add(spelling, 1 if overlapped < _OVERLAPPED_CHARACTERS else PIECE)
        self._lengths = {len(piece) for piece in self._pieces}

    def _add(self, value: str, step: int) -> None:
        self._beginnings.update(value[:length] for length in range(_SHORTEST_CUT_OFF, PIECE))
        starts = range(0, len(value) - PIECE, step)
        self._pieces.update((value[at : at + PIECE] for at in starts), [value[-PIECE:]])

    def find(self, text: str) -> Iterator[Span]:
        for place in self._places:
            yield from (found.span() for found in re.finditer(re.escape(place), text))
        pieces = self._pieces
        for length in self._lengths:
            for start in range(len(text) - length + 1):
                if text[start : start + length] in pieces:
                    yield start, start + length
        for cut in _CUT.finditer(text) if pieces else ():
            end = cut.start()
            starts = range(max(end - PIECE, 0), end)
            yield from ((start, end) for start in starts if text[start:end] in self._beginnings)
