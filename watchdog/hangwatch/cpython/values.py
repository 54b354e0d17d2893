"""Numbers, text and the items of containers other than dicts."""

import struct

from hangwatch.cpython.layout import BODY, SIZE
from hangwatch.cpython.look import Look

MAX_LENGTH = 1 << 40
# How far into a hash table to search from each end. It may be nearly empty.
MAX_SCANNED = 1024
_MAX_DIGITS, _MAX_TEXT = 8, 1 << 20
_DOUBLE = struct.Struct("<d")
_INT = struct.Struct("<qI")
_STRING = struct.Struct("<q8xB")
_DEQUE = struct.Struct("<qQQqq")
_SET = struct.Struct("<8xqqQ")
_COMPACT, _ASCII = 1 << 5, 1 << 6
_CODECS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_BLOCK = 64
_DUMMY_HASH = (1 << 64) - 1


def digit_count(look: Look, address: int) -> int:
    """Negative for a negative int."""
    tag = look.signed(address + SIZE)
    return tag if look.minor < 12 else (tag >> 3) * (1 - (tag & 3))


def int_at(look: Look, address: int) -> int | None:
    count: int
    low: int
    count, low = look.unpack(_INT, address + SIZE)
    if look.minor >= 12:
        count = (count >> 3) * (1 - (count & 3))
    if -1 <= count <= 1:
        return int(count * low)
    if abs(count) > _MAX_DIGITS:
        return None
    digits = struct.unpack(f"<{abs(count)}I", look.read(address + SIZE + 8, 4 * abs(count)))
    value: int = sum(digit << 30 * place for place, digit in enumerate(digits))
    return value if count > 0 else -value


def float_at(look: Look, address: int) -> float:
    value: float = look.unpack(_DOUBLE, address + BODY)[0]
    return value


def number(look: Look, address: int) -> int | float | None:
    kind = look.type_of(address).kind
    if kind == "int":
        return int_at(look, address)
    if kind == "bool":
        return bool(int_at(look, address))
    return float_at(look, address) if kind == "float" else None


def characters(look: Look, address: int) -> tuple[int, int, int]:
    """Where a str's characters are, how many, and the bytes in each: 0 if it is corrupt."""
    count, state = look.unpack(_STRING, address + SIZE)
    width = state >> 2 & 7
    if width not in _CODECS or not 0 <= count < MAX_LENGTH:
        return 0, 0, 0
    if not state & _COMPACT:
        return look.word(address + look.at.unicode_data), count, width
    return address + (look.at.ascii_data if state & _ASCII else look.at.unicode_data), count, width


def decode(data: bytes, width: int) -> str:
    return data.decode(_CODECS[width], "replace")


def text(look: Look, address: int, limit: int) -> str | None:
    if look.type_of(address).kind != "str":
        return None
    start, count, width = characters(look, address)
    if not width:
        return None
    kept = min(count, limit, _MAX_TEXT)
    # The mark lets the masking find the start of a secret that was cut.
    return decode(look.read(start, kept * width), width) + "…" * (kept < count)


def bytes_at(look: Look, address: int, limit: int) -> bytes:
    if look.type_of(address).kind != "bytes":
        return b""
    return look.read(address + look.at.bytes_data, min(look.word(address + SIZE), limit))


def length(look: Look, address: int) -> int | None:
    kind = look.type_of(address).kind
    if kind not in ("list", "tuple", "dict", "set", "deque", "str", "bytes", "bytearray"):
        return None
    count = look.word(address + SIZE + 8 * (kind == "set"))
    return count if count < MAX_LENGTH else None


def array(look: Look, address: int) -> tuple[int, int]:
    """Where the items of a list or a tuple are, and how many."""
    kind = look.type_of(address).kind
    count, items = look.words(address + SIZE, 2)
    if kind not in ("list", "tuple") or count >= MAX_LENGTH:
        return 0, 0
    return items if kind == "list" else address + look.at.tuple_items, count


def first_items(look: Look, address: int, limit: int) -> tuple[int, ...]:
    start, count = array(look, address)
    return look.words(start, min(count, limit))


def array_ends(look: Look, address: int, limit: int) -> tuple[int, ...]:
    start, count = array(look, address)
    if count <= limit:
        return look.words(start, count)
    half = limit // 2
    return look.words(start, half) + look.words(start + 8 * (count - half), half)


def deque_ends(look: Look, address: int, limit: int) -> tuple[int, ...]:
    """`limit` is at most a block, so each end lies in two blocks at most."""
    count, left, right, first, last = look.unpack(_DEQUE, address + SIZE)
    if count <= 0 or not (0 <= first < _BLOCK and 0 <= last < _BLOCK):
        return ()
    # A block is a link to the left, the items, and a link to the right.
    wanted = count if count <= limit else limit // 2
    head = look.words(left + 8 + 8 * first, min(wanted, _BLOCK - first))
    head += look.words(look.word(left + 8 + 8 * _BLOCK) + 8, wanted - len(head))
    if count <= limit:
        return head
    here = min(wanted, last + 1)
    before = look.words(look.word(right) + 8 + 8 * (_BLOCK - wanted + here), wanted - here)
    return head + before + look.words(right + 8 + 8 * (last + 1 - here), here)


def set_items(look: Look, address: int, scanned: int = MAX_SCANNED) -> list[int]:
    """Those in the first and the last `scanned` places of its table."""
    used, mask, table = look.unpack(_SET, address + BODY)
    if used <= 0 or mask < 0:
        return []
    if mask < 2 * scanned:
        words = look.words(table, 2 * (mask + 1))
    else:
        tail = table + 16 * (mask + 1 - scanned)
        words = look.words(table, 2 * scanned) + look.words(tail, 2 * scanned)
    pairs = zip(words[::2], words[1::2], strict=True)
    return [key for key, hashed in pairs if key and hashed != _DUMMY_HASH]
