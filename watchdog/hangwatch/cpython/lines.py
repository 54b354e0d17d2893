"""The three formats of a code object's table of lines.

Each parser yields the offsets at which the line changes, and stops where the table is cut short.
"""

from collections.abc import Iterator

Changes = Iterator[tuple[int, int | None]]
_NO_LINE, _LONG, _NO_COLUMNS, _ONE_LINE = 15, 14, 13, 10


def _pairs(table: bytes) -> Iterator[tuple[int, int]]:
    return zip(table[::2], memoryview(table).cast("b")[1::2], strict=False)


def _parse_39(table: bytes, line: int) -> Changes:
    offset = 0
    yield offset, line
    for size, step in _pairs(table):
        offset, line = offset + size, line + step
        yield offset, line


def _parse_310(table: bytes, line: int) -> Changes:
    offset = 0
    for size, step in _pairs(table):
        line += 0 if step == -128 else step
        yield offset, None if step == -128 else line
        offset += size
    yield offset, None


def _signed_varint(data: bytes) -> int:
    value = 0
    for place, byte in enumerate(data):
        value |= (byte & 63) << 6 * place
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1


def _parse_311(table: bytes, line: int) -> Changes:
    offset = 0
    for at, byte in enumerate(table):
        if byte & 128:  # Only an entry's first byte has this bit.
            form = byte >> 3 & 15
            if form in (_LONG, _NO_COLUMNS):
                line += _signed_varint(table[at + 1 : at + 6])
            elif _ONE_LINE <= form < _NO_COLUMNS:
                line += form - _ONE_LINE
            yield offset, None if form == _NO_LINE else line
            offset += 2 * ((byte & 7) + 1)
    yield offset, None


def parse(minor: int, table: bytes, first_line: int) -> tuple[list[int], list[int | None]]:
    """Offsets in order, and the line that begins at each."""
    parser = _parse_311 if minor >= 11 else _parse_310 if minor == 10 else _parse_39
    offsets: list[int] = [-1]
    lines: list[int | None] = [None]
    for offset, line in parser(table, first_line):
        if line != lines[-1]:
            offsets.append(offset)
            lines.append(line)
    return offsets, lines
