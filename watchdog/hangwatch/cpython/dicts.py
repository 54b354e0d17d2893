"""Dicts, and the key tables that instances share."""

import struct

from hangwatch.cpython import values
from hangwatch.cpython.look import Look
from hangwatch.cpython.siphash import hash_text

# The headers of 3.9 and 3.10 do not have this struct.
_OLD_KEYS = struct.Struct("<8xq16xq")
_KEYS = struct.Struct("<8xBBB13xq")
_INDEX = {size: struct.Struct(f"<{letter}") for size, letter in ((1, "b"), (2, "h"), (4, "i"))}
_EMPTY = -1
_MAX_PROBES, _MAX_HASHES = 64, 4096
_INT_MODULUS = (1 << 61) - 1

# A key table, and where the values are if they are not in it.
Table = tuple[int, int]


def table_of(look: Look, address: int) -> Table:
    if look.type_of(address).kind != "dict":
        return 0, 0
    _, keys, split = look.unpack(look.layout.dict, address)
    return keys, split and split + look.at.values_items


def _shape(look: Look, keys: int) -> tuple[int, int, int, int, int]:
    """The index's address, places and width, then the entries' number and words in each.

    The entries follow the index, and each ends with its key and its value.
    """
    if look.minor >= 11:
        log_places, log_bytes, kind, count = look.unpack(_KEYS, keys)
        places, width = 1 << log_places, 1 << log_bytes >> log_places
        index, stride = keys + _KEYS.size, 2 if kind else 3
    else:
        places, count = look.unpack(_OLD_KEYS, keys)
        width = 1 if places <= 0xFF else 2 if places <= 0xFFFF else 4
        index, stride = keys + _OLD_KEYS.size, 3
    if width not in _INDEX or not 0 < count <= places <= 1 << 32:
        return 0, 0, 0, 0, stride
    return index, places, width, count, stride


def _hash(look: Look, key: str | int) -> int:
    if isinstance(key, int):
        hashed = key % _INT_MODULUS if key >= 0 else -(-key % _INT_MODULUS)
        return (-2 if hashed == -1 else hashed) % (1 << 64)
    hashes = look.runtime.hashes
    if (known := hashes.get(key)) is None:
        if len(hashes) >= _MAX_HASHES:
            hashes.clear()
        with look.on_reserve():
            secret = look.words(look.runtime.hash_secret, 2)
        known = hashes[key] = hash_text(key, secret, look.minor)
    return known


def _is_key(look: Look, address: int, key: str | int) -> bool:
    if isinstance(key, int):
        return values.number(look, address) == key
    # A key cannot change while the table points at it, so its text is left out of the trail.
    text, _ = look.traced(lambda: values.text(look, address, len(key) + 1))
    return text == key


def find(look: Look, table: Table, key: str | int) -> int:
    """Probes as the interpreter does, so neither a hit nor a miss depends on the dict's size."""
    keys, split = table
    if not keys:
        return 0
    index, places, width, count, stride = _shape(look, keys)
    if not count:
        return 0
    place = perturb = _hash(look, key)
    for _ in range(_MAX_PROBES):
        place &= places - 1
        (entry,) = look.unpack(_INDEX[width], index + place * width)
        if entry == _EMPTY:
            break
        if 0 <= entry < count:
            found, value = look.words(index + places * width + 8 * (stride * (entry + 1) - 2), 2)
            if _is_key(look, found, key):
                return look.word(split + 8 * entry) if split else value
        perturb >>= 5
        place = place * 5 + perturb + 1
    return 0


def get(look: Look, address: int, key: str | int) -> int:
    return find(look, table_of(look, address), key)


def ends(look: Look, table: Table, limit: int) -> tuple[list[tuple[int, int]], bool]:
    """Up to `limit` keys with their values, from both ends, and whether that is all."""
    keys, split = table
    if not keys:
        return [], True
    index, places, width, count, stride = _shape(look, keys)

    def between(start: int, stop: int) -> list[tuple[int, int]]:
        words = look.words(index + places * width + 8 * stride * start, stride * (stop - start))
        held = look.words(split + 8 * start, stop - start) if split else words[stride - 1 :: stride]
        return [pair for pair in zip(words[stride - 2 :: stride], held, strict=True) if pair[1]]

    half = limit // 2
    # Deleted entries leave gaps, as at the front of a dict that serves as a queue.
    for reach in (half, max(half, values.MAX_SCANNED)):
        if count <= 2 * reach:
            pairs = between(0, count)
            return (pairs, True) if len(pairs) <= limit else (pairs[:half] + pairs[-half:], False)
        pairs = between(0, reach)[:half] + between(count - reach, count)[-half:]
        if len(pairs) == 2 * half:
            break
    return pairs, False
