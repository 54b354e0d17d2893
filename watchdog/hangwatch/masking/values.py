"""Secrets that are known by their value, also in pieces and in the usual encodings."""

import base64
import json
import re
from collections.abc import Collection, Iterator
from urllib.parse import quote, quote_plus

from hangwatch.masking.names import Span

# A shorter value, or a shorter piece of one, would match ordinary text.
SHORTEST_VALUE = 6
PIECE = 12
_SHORTEST_CUT_OFF = 3
# These bound the work, shortest values first. Beyond the second, a value is only found whole.
_ENCODED_CHARACTERS, _OVERLAPPED_CHARACTERS = 12 << 10, 64 << 10
# These are only found whole, since their pieces would match the job's other paths and links.
_PLACE = re.compile(r"(?:~|\.{0,2}|https?:/)/[\w./:@-]+")
_MAX_PLACES = 64
_CUT = re.compile("…")


def _is_place(value: str) -> bool:
    """Whether the value is a path or a URL. A random key may start with a slash too."""
    is_random = "." not in value and sum(map(str.isupper, value)) > len(value) / 5
    return _PLACE.fullmatch(value) is not None and not is_random


def _encodings(value: str) -> Iterator[str]:
    """As logs, test ids, URLs and headers spell it."""
    data = value.encode(errors="replace")
    yield from (repr(value)[1:-1], repr(data)[2:-1], json.dumps(value)[1:-1])
    yield from (value.encode("unicode_escape").decode(), quote(data), quote(data, safe=""))
    yield from (quote_plus(data), base64.b64encode(data).decode().rstrip("="))
    # Amid other bytes, as in Basic authentication, only its whole groups of three are the same.
    for start in range(3):
        yield base64.b64encode(data[start : start + (len(data) - start) // 3 * 3]).decode()


class ValueIndex:
    """A search takes a few lookups for each character of the text, however many values it has."""

    def __init__(self, values: Collection[str]) -> None:
        self.size = len(values)
        self._pieces: set[str] = set()
        self._beginnings: set[str] = set()
        self._places: list[str] = []
        total = 0
        for value in sorted(values, key=len):
            total += len(value)
            if len(self._places) < _MAX_PLACES and len(value) < 400 and _is_place(value):
                self._places.append(value)
            elif total > _OVERLAPPED_CHARACTERS:
                self._add(value, PIECE)
            else:
                # A log may put a prefix on each line.
                spellings = {value.strip(), *map(str.strip, value.splitlines())}
                spellings.update(_encodings(value) if total <= _ENCODED_CHARACTERS else ())
                for spelling in (each for each in spellings if len(each) >= SHORTEST_VALUE):
                    self._add(spelling, 1)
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
