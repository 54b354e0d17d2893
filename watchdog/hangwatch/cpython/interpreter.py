"""Finds the CPython in a process, and tells which version it is."""

import re
from collections.abc import Callable

import msgspec

from hangwatch.cpython.errors import Unreadable
from hangwatch.cpython.heap import Heap
from hangwatch.cpython.layout import layout_of
from hangwatch.cpython.look import Look, Runtime
from hangwatch.cpython.pages import Source
from hangwatch.linux import procfs, symbols
from hangwatch.linux.memory import Memory

DEFAULT_READS = 50_000
_LIBRARY = re.compile(r"/libpython[^/]*$")
_VERSION_IN_NAME = re.compile(r"python(\d)\.(\d\d?)[^/]*$")
_MAX_LIBRARIES, _MAX_OFFSET = 4, 1 << 20
_CANDIDATE = 0xC
# `Py_Version` is new in 3.11. The two before it are told by a function that each added.
_ADDED_IN = {"Py_IsNone": (3, 10), "PyCMethod_New": (3, 9)}
_ONLY_IN = {"_Py_DecRefShared": "free-threaded", "_Py_NegativeRefcount": "debug"}
_SYMBOLS = ("_PyRuntime", "_Py_HashSecret", "Py_Version", *_ADDED_IN, *_ONLY_IN)


class Interpreter:
    """It describes one program, so it must be found again after an exec."""

    def __init__(self, runtime: Runtime, connect: Callable[[], Source]) -> None:
        self.version = (3, runtime.layout.minor)
        self.runtime = runtime
        self._connect = connect

    def open(self, reads: int = DEFAULT_READS) -> Heap:
        """One look, as a context manager."""
        return Heap(Look(self.runtime, self._connect(), reads))


def _open_memory(pid: int) -> Memory:
    memory = Memory(pid)
    try:
        memory.open()
    except PermissionError:
        raise Unreadable("permission denied; run `hangwatch doctor` for the remedy") from None
    except (FileNotFoundError, ProcessLookupError):
        raise Unreadable("the process has exited") from None
    except OSError as error:
        raise Unreadable(f"its memory could not be opened: {error.strerror}") from None
    return memory


def _find_symbols(pid: int) -> tuple[dict[str, int], list[str]]:
    """Also gives the files that were searched."""
    bases = symbols.load_addresses(symbols.read_maps(pid))
    libraries = list(filter(_LIBRARY.search, bases))[:_MAX_LIBRARIES]
    executable = procfs.link(f"/proc/{pid}/exe") or ""
    # The executable's come first, as they do for the dynamic linker.
    found = symbols.find(pid, None, bases[executable], _SYMBOLS) if executable in bases else {}
    for library in libraries:
        if "_PyRuntime" not in found or "_Py_HashSecret" not in found:
            found = symbols.find(pid, library, bases[library], _SYMBOLS) | found
    return found, [*libraries, executable]


def _version(memory: Memory, found: dict[str, int], files: list[str]) -> tuple[int, int]:
    if "Py_Version" in found:
        number = memory.word(found["Py_Version"])
        version = (number >> 24 & 255, number >> 16 & 255)
        if number >> 4 & 15 < _CANDIDATE:
            raise Unreadable(
                "Python {}.{} is a pre-release, which is not supported".format(*version)
            )
        return version
    for symbol, version in _ADDED_IN.items():
        if symbol in found:
            return version
    if match := next(filter(None, map(_VERSION_IN_NAME.search, files)), None):
        return int(match[1]), int(match[2])
    raise Unreadable("no CPython of a known version was found in the process")


def find_interpreter(pid: int) -> Interpreter:
    with _open_memory(pid) as memory:
        found, files = _find_symbols(pid)
        version = _version(memory, found, files)
        name = "Python {}.{}".format(*version)
        for symbol, build in _ONLY_IN.items():
            if symbol in found:
                raise Unreadable(f"a {build} build of {name} is not supported")
        if (layout := layout_of(version)) is None:
            raise Unreadable(f"{name} is not supported")
        if "_PyRuntime" not in found or "_Py_HashSecret" not in found:
            raise Unreadable(f"the symbols of {name} could not be read")
        address = found["_PyRuntime"]
        published = {field: memory.word(address + at) for field, at in layout.published.items()}
    if not all(0 < offset < _MAX_OFFSET for offset in published.values()):
        raise Unreadable(f"this build of {name} has an unknown layout")
    offsets = msgspec.structs.replace(layout.offsets, **published)
    runtime = Runtime(layout, offsets, address, found["_Py_HashSecret"])
    return Interpreter(runtime, lambda: _open_memory(pid))
