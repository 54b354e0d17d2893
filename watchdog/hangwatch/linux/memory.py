"""Another process's memory, read without pausing it."""

import os
import struct
from types import TracebackType

from hangwatch.linux.procfs import PAGE_BYTES

WORD = 8


class Memory:
    """Reads come back short or empty where the memory is unmapped or forbidden."""

    def __init__(self, pid: int) -> None:
        self._path = f"/proc/{pid}/mem"
        self._fd: int | None = None

    def __enter__(self) -> "Memory":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.close()

    def open(self) -> int:
        """Reading opens it too, but does not say why that fails."""
        if self._fd is None:
            self._fd = os.open(self._path, os.O_RDONLY)
        return self._fd

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def read(self, address: int, size: int) -> bytes:
        if not PAGE_BYTES <= address < 1 << 62:
            return b""
        try:
            return os.pread(self._fd or self.open(), size, address)
        except OSError:
            return b""

    def unpack(self, layout: str, address: int) -> tuple[int, ...] | None:
        data = self.read(address, size := struct.calcsize(layout))
        return struct.unpack(layout, data) if len(data) == size else None

    def words(self, address: int, count: int) -> tuple[int, ...]:
        data = self.read(address, count * WORD)
        return struct.unpack_from(f"{len(data) // WORD}Q", data)

    def word(self, address: int) -> int:
        return next(iter(self.words(address, 1)), 0)

    def string(self, address: int, limit: int) -> bytes:
        return self.read(address, limit).partition(b"\0")[0]
