"""Turns the bytes of configuration files, key files and logs into text."""

import codecs
import itertools
import math
from collections.abc import Iterable, Iterator


def decode_config(data: bytes) -> str:
    """The first of the encodings in which `data` is valid. Latin-1 always is."""
    from charset_normalizer import from_bytes

    # These turn its statistics off, by which a short UTF-8 file can pass for Windows-1252.
    matches = from_bytes(
        data,
        cp_isolation=["utf_8", "utf_16", "cp1252", "latin_1"],
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    return str(matches.best())


def decode_leniently(chunks: Iterable[bytes]) -> Iterator[str]:
    """UTF-8, UTF-16 or UTF-32 that may be damaged. Invalid bytes and NULs are dropped."""
    rest = iter(chunks)
    first = next(rest, b"")
    decoder = codecs.getincrementaldecoder(_encoding(first[:1024]))("ignore")
    for chunk in itertools.chain([first], rest):
        yield decoder.decode(chunk).replace("\0", "").replace("\ufeff", "")


def _encoding(head: bytes) -> str:
    # Not a library's: chardet, charset-normalizer and json.detect_encoding each take some UTF-8
    # logs with NULs or stray bytes for UTF-16, and then nothing in the log is found.
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # Two stray bytes before ordinary text are no byte order mark.
        return "utf-16" if b"\0" in head else "utf-8"
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 3 and min(even, odd) < len(head) / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
