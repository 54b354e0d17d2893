"""Which signals a process catches. Where the kernel does not say, Python's own table does."""

import signal

from hangwatch.linux import procfs, symbols
from hangwatch.linux.memory import WORD, Memory
from hangwatch.observe.mappings import Mappings

# For each signal, and for 0, a word that says whether it has come, and then its handler.
_ENTRIES, _ENTRY_BYTES = 65, 2 * WORD
# The C library keeps this signal and the next to itself, so Python has None for both.
_RESERVED = 32
_NONE = "_Py_NoneStruct"
_CHUNK_BYTES, _SEARCHED_BYTES = 1 << 18, 1 << 23


def _address_of_none(pid: int) -> int | None:
    executable = procfs.link(f"/proc/{pid}/exe")
    for path, base in symbols.load_addresses(symbols.read_maps(pid)).items():
        if path == executable or "/libpython" in path:
            library = None if path == executable else path
            if found := symbols.find(pid, library, base, (_NONE,)):
                return found[_NONE]
    return None


def _handlers(memory: Memory, table: int) -> tuple[int, ...] | None:
    """None unless it looks like the table."""
    words = memory.words(table, 2 * _ENTRIES)
    flags, handlers = words[::2], words[1::2]
    if len(handlers) < _ENTRIES or max(flags) > 1 or handlers[0] or not all(handlers[1:]):
        return None
    is_sound = handlers[signal.SIGKILL] == handlers[signal.SIGSTOP] != handlers[_RESERVED]
    return handlers if is_sound else None


def _find_table(pid: int, memory: Memory) -> int | None:
    """No symbol names it, but it lies among the interpreter's data, after None."""
    if (none := _address_of_none(pid)) is None:
        return None
    mark = (bytes(WORD) + none.to_bytes(WORD, "little")) * 2
    for start in range(none, none + _SEARCHED_BYTES, _CHUNK_BYTES):
        data, at = memory.read(start, _CHUNK_BYTES + len(mark)), -1
        for _ in range(_ENTRIES):
            if (at := data.find(mark, at + 1)) < 0:
                break
            if _handlers(memory, table := start + at - _RESERVED * _ENTRY_BYTES):
                return table
        if len(data) < _CHUNK_BYTES:
            break
    return None


class Handlers:
    """For one process, until it calls exec."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._table: int | None = None
        self._searched: Mappings | None = None

    def may_catch(self, number: int, status: bytes, mappings: Mappings, memory: Memory) -> bool:
        """True unless the kernel or Python's table shows that it does not."""
        if procfs.shows_signals():
            return procfs.has_signal(status, b"SigCgt", number)
        # An interpreter that was only starting has loaded more by the next search.
        if mappings.python and self._table is None and mappings is not self._searched:
            self._table, self._searched = _find_table(self._pid, memory), mappings
        handlers = _handlers(memory, self._table) if self._table else None
        return handlers is None or handlers[number] != handlers[signal.SIGKILL]
