"""What a process has loaded, and where its `environ` pointer lives."""

import io
import os
import re
from typing import NamedTuple

from hangwatch.libraries import gpu, torch
from hangwatch.linux import jobfiles, procfs
from hangwatch.observe.model import Library

MAX_MAPS_BYTES = 8 << 20
_LIBRARIES: dict[Library, re.Pattern[bytes]] = {
    "torch": re.compile(torch.SHARED_OBJECTS),
    "gpu": re.compile(gpu.SHARED_OBJECTS),
}
_PYTHON = re.compile(r"(?:^|/)(?:lib)?python[\d.]*[a-z]{0,2}(?:\.so[\d.]*)?(?: \(deleted\))?$")
_LIBC = re.compile(r"/(?:libc\.so\.\d|libc-[\d.]+\.so|ld-musl-[^/]+)$")
_FIRST_SEGMENT = re.compile(rb"^([0-9a-f]+)-\S+ \S+ 0+ (\S+ \d+) +(/.*)$", re.MULTILINE)
_MAX_CACHED_FILES = 256
_MAX_READS, _MAX_READ_BYTES = 100_000, 1 << 16


class Mappings(NamedTuple):
    python: bool = False
    libraries: tuple[Library, ...] = ()
    environ_address: int | None = None


class _RationedFile(io.BufferedReader):
    """A job's program may have a symbol table that never ends, or that leads in a circle."""

    _reads_left = _MAX_READS

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads_left -= 1
        if self._reads_left < 0 or not 0 <= (size or 0) <= _MAX_READ_BYTES:
            raise OSError("the file takes too much reading")
        return super().read(size)


_environ_offsets: dict[tuple[int, int, int], int | None] = {}


def _find_environ(fd: int) -> int | None:
    """The symbol's distance from the start of the file's first segment."""
    from elftools.elf.elffile import ELFFile

    with _RationedFile(io.FileIO(fd, closefd=False)) as file:
        elf = ELFFile(file)
        if elf.elfclass != 64 or elf["e_phnum"] > 64 or elf["e_shnum"] > 256:
            return None
        base = min(segment["p_vaddr"] for segment in elf.iter_segments("PT_LOAD"))
        for kind in ("SHT_GNU_HASH", "SHT_HASH"):
            for table in elf.iter_sections(kind):
                for name in ("__environ", "environ"):
                    symbol = table.get_symbol(name)  # type: ignore[attr-defined]
                    if symbol is not None and symbol["st_shndx"] != "SHN_UNDEF":
                        return int(symbol["st_value"] - (base & -procfs.PAGE_BYTES))
    return None


def _environ_offset(handle: int) -> int | None:
    status = os.fstat(handle)
    key = (status.st_dev, status.st_ino, status.st_mtime_ns)
    if key not in _environ_offsets:
        if (fd := jobfiles.reopen_if_regular(handle, os.O_RDONLY)) is None:
            return None
        if len(_environ_offsets) >= _MAX_CACHED_FILES:
            _environ_offsets.clear()
        try:
            _environ_offsets[key] = _find_environ(fd)
        except Exception:  # A job's file can break the parser in any way.
            _environ_offsets[key] = None
        finally:
            os.close(fd)
    return _environ_offsets[key]


def _environ_address(pid: int, executable: str, bases: dict[str, int]) -> int | None:
    # Where the executable has its own copy of the symbol, libc's is never updated.
    for path in (executable, *filter(_LIBC.search, bases)):
        try:
            is_own = path == executable
            handle = (
                os.open(f"/proc/{pid}/exe", os.O_PATH) if is_own else jobfiles.locate(pid, path)
            )
            try:
                offset = _environ_offset(handle)
            finally:
                os.close(handle)
        except OSError:
            continue
        if offset is not None and path in bases:
            return bases[path] + offset
    return None


def read_mappings(pid: int, name: str, *, any_program: bool = False) -> Mappings:
    """`name` stands in for the executable's where that may not be read."""
    maps = procfs.read(f"/proc/{pid}/maps", MAX_MAPS_BYTES)
    bases: dict[str, int] = {}
    for match in _FIRST_SEGMENT.finditer(maps):
        bases.setdefault(procfs.decode(match[3]), int(match[1], 16))
    executable = procfs.link(f"/proc/{pid}/exe") or name
    python = any(map(_PYTHON.search, (executable, *bases)))
    return Mappings(
        python=python,
        libraries=tuple(library for library, pattern in _LIBRARIES.items() if pattern.search(maps)),
        environ_address=_environ_address(pid, executable, bases) if python or any_program else None,
    )
