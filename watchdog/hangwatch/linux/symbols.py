"""Where the dynamic symbols of a job's program and libraries are in its memory."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from typing import Any

from hangwatch.linux import jobfiles, procfs

MAX_MAPS_BYTES = 8 << 20
_FIRST_SEGMENT = re.compile(rb"^([0-9a-f]+)-\S+ \S+ 0+ (\S+ \d+) +(/.*)$", re.MULTILINE)
_MAX_CACHED_FILES = 256
_MAX_READS, _MAX_READ_BYTES = 100_000, 1 << 16


class _RationedFile(io.BufferedReader):
    """A job's program may have a symbol table that never ends, or that leads in a circle."""

    _reads_left = _MAX_READS

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads_left -= 1
        if self._reads_left < 0 or not 0 <= (size or 0) <= _MAX_READ_BYTES:
            raise OSError("the file takes too much reading")
        return super().read(size)


_offsets: dict[tuple[int, int, int, tuple[str, ...]], dict[str, int]] = {}


@contextlib.contextmanager
def open_elf(fd: int) -> Iterator[tuple[Any, int]]:
    """The parsed file, and the address that it gives to its first page."""
    from elftools.elf.elffile import ELFFile

    with _RationedFile(io.FileIO(fd, closefd=False)) as file:
        elf = ELFFile(file)
        if elf.elfclass != 64 or elf["e_phnum"] > 64 or elf["e_shnum"] > 256:
            raise ValueError("no linker made this file")
        segments = headers(elf, elf.structs.Elf_Phdr, elf["e_phoff"], elf["e_phnum"])
        yield (
            elf,
            min(s["p_vaddr"] for s in segments if s["p_type"] == "PT_LOAD") & -procfs.PAGE_BYTES,
        )


def headers(elf: Any, shape: Any, offset: int, count: int) -> list[Any]:
    """pyelftools' own lists also parse the hash table, which in torch's libraries is huge."""
    elf.stream.seek(offset)
    return [shape.parse_stream(elf.stream) for _ in range(count)]


def _parse(fd: int, names: tuple[str, ...]) -> dict[str, int]:
    """Each symbol's distance from the start of the file's first segment."""
    found: dict[str, int] = {}
    with open_elf(fd) as (elf, origin):
        for kind in ("SHT_GNU_HASH", "SHT_HASH"):
            for table in elf.iter_sections(kind):
                for name in names:
                    symbol = table.get_symbol(name)
                    if symbol is not None and symbol["st_shndx"] != "SHN_UNDEF":
                        found[name] = int(symbol["st_value"] - origin)
                return found
    return found


def _cached(handle: int, names: tuple[str, ...]) -> dict[str, int]:
    status = os.fstat(handle)
    key = (status.st_dev, status.st_ino, status.st_mtime_ns, names)
    if (found := _offsets.get(key)) is None:
        if (fd := jobfiles.reopen_if_regular(handle, os.O_RDONLY)) is None:
            return {}
        if len(_offsets) >= _MAX_CACHED_FILES:
            _offsets.clear()
        try:
            found = _parse(fd, names)
        except Exception:  # A job's file can break the parser in any way.
            found = {}
        finally:
            os.close(fd)
        _offsets[key] = found
    return found


def read_maps(pid: int) -> bytes:
    return procfs.read(f"/proc/{pid}/maps", MAX_MAPS_BYTES)


def load_addresses(maps: bytes) -> dict[str, int]:
    """Where each mapped file begins."""
    bases: dict[str, int] = {}
    for match in _FIRST_SEGMENT.finditer(maps):
        bases.setdefault(procfs.decode(match[3]), int(match[1], 16))
    return bases


def find(pid: int, library: str | None, base: int, names: tuple[str, ...]) -> dict[str, int]:
    """The addresses of those `names` that a library, or else the executable, defines."""
    try:
        handle = (
            jobfiles.locate(pid, library) if library else os.open(f"/proc/{pid}/exe", os.O_PATH)
        )
        try:
            return {name: base + offset for name, offset in _cached(handle, names).items()}
        finally:
            os.close(handle)
    except OSError:
        return {}
