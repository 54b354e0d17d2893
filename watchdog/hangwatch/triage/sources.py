"""A log's bytes, from a file or a pipe, compressed or not."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from hangwatch.errors import HangwatchError

_CHUNK = 1 << 18
_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], io.BufferedIOBase]] = {
    b"\x1f\x8b\x08": lambda stream: gzip.GzipFile(fileobj=stream),
    b"\xfd7zXZ\0": lzma.LZMAFile,
    **{b"BZh%d1AY" % level: bz2.BZ2File for level in range(1, 10)},
}
_REFUSED = {
    b"PK\x03\x04": "a zip archive: unpack it, or use `unzip -p FILE | hangwatch triage -`",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: use `zstdcat FILE | hangwatch triage -`",
}


class _Metered(io.RawIOBase):
    """Gives `head` again before the rest of the stream, and reports how much it has given."""

    def __init__(self, head: bytes, stream: BinaryIO, advance: Callable[[int], None]) -> None:
        self._head = head
        self._stream = stream
        self._advance = advance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data, self._head = self._head[: len(buffer)], self._head[len(buffer) :]
        data += self._stream.read(len(buffer) - len(data))
        buffer[: len(data)] = data
        self._advance(len(data))
        return len(data)


def read_chunks(
    stream: BinaryIO, advance: Callable[[int], None], warn: Callable[[str], None]
) -> Iterator[bytes]:
    """A killed job leaves its compressed log cut short, so damage is only a warning."""
    head = stream.read(8)
    for magic, refusal in _REFUSED.items():
        if head.startswith(magic):
            raise HangwatchError(refusal)
    raw = io.BufferedReader(_Metered(head, stream, advance))
    decompress = next((d for magic, d in _DECOMPRESSORS.items() if head.startswith(magic)), None)
    source = decompress(raw) if decompress else raw
    chunk = bytearray()
    try:
        # read() would lose what it had decompressed before it met the damage.
        while data := source.read1(_CHUNK):
            chunk += data
            if len(chunk) >= _CHUNK:
                yield bytes(chunk)
                chunk.clear()
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if not decompress:
            raise
        problem = "is cut short" if isinstance(error, EOFError) else f"is damaged ({error})"
        warn(f"the compressed data {problem}; what came before that was read")
    yield bytes(chunk)
