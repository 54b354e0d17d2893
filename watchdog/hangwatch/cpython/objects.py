"""A few facts that py-spy does not print, read from the objects whose addresses it gives.

A miss gives None, so an interpreter with another layout costs only these details.
"""

from collections.abc import Collection, Iterator

from hangwatch.linux.memory import WORD, Memory

_ATTRIBUTES = 24


def _type_name(memory: Memory, address: int) -> bytes:
    return memory.string(memory.word(memory.word(address + WORD) + 3 * WORD), 32)


def timedelta_seconds(memory: Memory, address: int) -> float | None:
    if _type_name(memory, address) != b"datetime.timedelta":
        return None
    parts = memory.unpack("iii", address + 3 * WORD)
    return None if parts is None else parts[0] * 86400 + parts[1] + parts[2] / 1e6


def _dict_words(memory: Memory, address: int) -> tuple[int, ...]:
    keys, values = (*memory.words(address + 4 * WORD, 2), 0, 0)[:2]
    return memory.words(values, _ATTRIBUTES) if values else memory.words(keys, 3 * _ATTRIBUTES)


def _attribute_words(memory: Memory, address: int) -> tuple[int, ...]:
    """Words among which are an instance's attribute values, in the order of their assignment."""
    values, managed = (*memory.words(address - 4 * WORD, 2), 0, 0)[:2]
    if _type_name(memory, inline := memory.word(address + 2 * WORD)) == b"dict":  # Up to 3.10.
        return _dict_words(memory, inline)
    if managed & 1:  # 3.12 tags a pointer to the values.
        return memory.words(managed + 1, _ATTRIBUTES)
    if _type_name(memory, managed) == b"dict":
        return _dict_words(memory, managed)
    if values and not _type_name(memory, values).startswith(b"weakref"):  # 3.11.
        return memory.words(values, _ATTRIBUTES)
    return memory.words(address + 2 * WORD, _ATTRIBUTES)


def _attributes(memory: Memory, address: int, type_name: bytes) -> Iterator[int]:
    return (at for at in _attribute_words(memory, address) if _type_name(memory, at) == type_name)


def thread_identifier(memory: Memory, address: int, known: Collection[int]) -> int | None:
    """Which of the `known` identifiers, or tids, the `threading.Thread` at `address` holds."""
    for number in _attributes(memory, address, b"int"):
        low, high = memory.unpack("II", number + 3 * WORD) or (0, 0)
        for value in (low | high << 30, low):
            if value in known:
                return value
    return None


def is_daemon(memory: Memory, address: int) -> bool | None:
    """`_daemonic` is the first flag that a `threading.Thread` sets."""
    flag = next(_attributes(memory, address, b"bool"), None)
    digit = memory.unpack("I", flag + 3 * WORD) if flag else None
    return None if digit is None else digit[0] == 1
