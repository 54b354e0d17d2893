"""The hash that another interpreter gives a str, so that its dicts need not be searched."""

import struct

_MASK = (1 << 64) - 1


def _rotate(value: int, bits: int) -> int:
    return (value << bits | value >> 64 - bits) & _MASK


def _mix(a: int, b: int, c: int, d: int, rounds: int) -> tuple[int, int, int, int]:
    for _ in range(rounds):
        a, c = a + b & _MASK, c + d & _MASK
        b, d = _rotate(b, 13) ^ a, _rotate(d, 16) ^ c
        a, c = _rotate(a, 32) + d & _MASK, c + b & _MASK
        b, d = _rotate(b, 17) ^ c, _rotate(d, 21) ^ a
        c = _rotate(c, 32)
    return a, b, c, d


def hash_text(text: str, secret: tuple[int, ...], minor: int) -> int:
    """Unsigned. SipHash-2-4 up to 3.10 and SipHash-1-3 since, of the characters as stored."""
    if not text:
        return 0
    widest = ord(max(text))
    codec = "latin-1" if widest < 1 << 8 else "utf-16-le" if widest < 1 << 16 else "utf-32-le"
    data = text.encode(codec, "surrogatepass")
    data += bytes(7 - len(data) % 8) + bytes([len(data) & 255])
    rounds, final_rounds = (1, 3) if minor >= 11 else (2, 4)
    start = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    a, b, c, d = (word ^ secret[index % 2] for index, word in enumerate(start))
    for (word,) in struct.iter_unpack("<Q", data):
        a, b, c, d = _mix(a, b, c, d ^ word, rounds)
        a ^= word
    a, b, c, d = _mix(a, b, c ^ 255, d, final_rounds)
    return min(a ^ b ^ c ^ d, _MASK - 1)
