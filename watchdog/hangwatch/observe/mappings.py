"""What a process has loaded, and where its `environ` pointer lives."""

import re
from typing import NamedTuple

from hangwatch.libraries import gpu, mpi, torch
from hangwatch.linux import procfs, symbols
from hangwatch.observe.model import Library

_LIBRARIES: dict[Library, re.Pattern[bytes]] = {
    "torch": re.compile(torch.SHARED_OBJECTS),
    "gpu": re.compile(gpu.SHARED_OBJECTS),
    "mpi": re.compile(mpi.SHARED_OBJECTS),
}
_PYTHON = re.compile(r"(?:^|/)(?:lib)?python[\d.]*[a-z]{0,2}(?:\.so[\d.]*)?(?: \(deleted\))?$")
_LIBC = re.compile(r"/(?:libc\.so\.\d|libc-[\d.]+\.so|ld-musl-[^/]+)$")
_ENVIRON = ("__environ", "environ")


class Mappings(NamedTuple):
    python: bool = False
    libraries: tuple[Library, ...] = ()
    environ_address: int | None = None


def _environ_address(pid: int, executable: str, bases: dict[str, int]) -> int | None:
    # Where the executable has its own copy of the symbol, libc's is never updated.
    for path in (executable, *filter(_LIBC.search, bases)):
        library = None if path == executable else path
        if path in bases and (found := symbols.find(pid, library, bases[path], _ENVIRON)):
            return next(iter(found.values()))
    return None


def read_mappings(pid: int, name: str, *, any_program: bool = False) -> Mappings:
    """`name` stands in for the executable's where that may not be read."""
    maps = symbols.read_maps(pid)
    bases = symbols.load_addresses(maps)
    executable = procfs.link(f"/proc/{pid}/exe") or name
    python = any(map(_PYTHON.search, (executable, *bases)))
    return Mappings(
        python=python,
        libraries=tuple(library for library, pattern in _LIBRARIES.items() if pattern.search(maps)),
        environ_address=_environ_address(pid, executable, bases) if python or any_program else None,
    )
