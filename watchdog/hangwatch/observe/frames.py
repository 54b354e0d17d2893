"""What both ways of reading a stack share: limits, source lines, rank numbers and thread ids."""

import re
import struct
import time
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import islice

from msgspec.structs import replace

from hangwatch.cpython.model import Branch
from hangwatch.libraries.collectives import MAY_NEED_EVERY_RANK
from hangwatch.libraries.matching import is_installed, roles_of_call
from hangwatch.libraries.rules import CodeRole
from hangwatch.linux import jobfiles, procfs
from hangwatch.linux.memory import Memory
from hangwatch.observe.model import ProcessSample
from hangwatch.observe.stack_model import StackFrame
from hangwatch.text import shorten, shorten_by_words

MAX_THREADS = 256
MAX_FRAMES = 200
MAX_NAME = 400
MAX_RANK = 1 << 17
MAX_NUMBERS = 64
_MAX_SOURCE_BYTES = 2 << 20
_MAX_SOURCE_FILES = 64
_MAX_SOURCE_LINES = 4096
_PARSING_SECONDS = 0.25
_MAX_ASIDES = 16
_MAX_WRAPPERS = 4
_NAMED_NUMBERS = re.compile(r"rank|world|nprocs|^(?:group_)?(?:src|dst)$")


def rarest(shapes: Sequence[Hashable], limit: int = MAX_THREADS) -> list[int]:
    """The indexes of the threads to keep, in order. Of many threads most are alike, and are cut."""
    counts = Counter(shapes)
    return sorted(sorted(range(len(shapes)), key=lambda at: (at > 0, counts[shapes[at]]))[:limit])


def gap(count: int) -> StackFrame:
    return StackFrame(function=f"[{count} frames cut]", file="<frozen cut>")


def may_be_a_rank(file: str, function: str, name: str, *, is_argument: bool) -> bool:
    """For locals that are named like a rank, and arguments that may number sibling processes."""
    roles = roles_of_call(file[-MAX_NAME:], function[-MAX_NAME:])
    keeps_arguments = CodeRole.NUMBERS_ITS_CHILDREN in roles or not is_installed(file)
    return (is_argument and keeps_arguments) or _NAMED_NUMBERS.search(name) is not None


class ThreadIds:
    def __init__(self, process: ProcessSample, memory: Memory) -> None:
        self._tids = {sample.inner_tid: sample.tid for sample in process.threads}
        self._memory = memory

    def find(self, ident: int, native_id: int | None) -> int | None:
        """The kernel's id for a thread. Python has none before 3.11, and a container's differs."""
        tids = self._tids
        if native_id in tids:
            return tids[native_id]
        if len(tids) == 1:
            return next(iter(tids.values()))
        # The identifier is the address of libc's record of the thread, which holds the tid.
        record = self._memory.read(ident, 1024)
        numbers = struct.unpack_from(f"{len(record) // 4}i", record)
        glibc_first = (*numbers[180:181], *numbers[52:53], *numbers)
        return next((tids[number] for number in glibc_first if number in tids), None)


class Sources:
    """One process's source lines. Installed files are never quoted."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._files: dict[str, list[bytes]] = {}
        self._lines: dict[tuple[str, int], str | None] = {}
        self._branches: dict[tuple[str, int], tuple[Branch, ...]] = {}
        self._asides: dict[str, list[Branch]] = {}
        self._parsed_for = 0.0

    def forget_files(self) -> None:
        self._files.clear()
        self._parsed_for = 0.0
        if len(self._lines) > _MAX_SOURCE_LINES:
            self._lines.clear()
        if len(self._branches) + len(self._asides) > _MAX_SOURCE_LINES:
            self._branches.clear()
            self._asides.clear()

    def _file(self, file: str) -> list[bytes]:
        if file not in self._files and len(self._files) < _MAX_SOURCE_FILES:
            data = jobfiles.read_file(self._pid, file, _MAX_SOURCE_BYTES) or b""
            self._files[file] = data.splitlines()
        return self._files.get(file, [])

    def _read(self, file: str, number: int) -> str | None:
        if not 0 < number <= len(lines := self._file(file)):
            return None
        return shorten_by_words(procfs.decode(lines[number - 1]).lstrip("\ufeff").strip(), 200)

    def frame(self, function: str, file: str, line: int | None) -> StackFrame:
        key = (file, line or 0)
        if key not in self._lines and not is_installed(file):
            self._lines[key] = self._read(*key)
        return StackFrame(
            function=shorten(function, MAX_NAME),
            file=shorten(file, MAX_NAME),
            file_end=file[-MAX_NAME:] if len(file) > MAX_NAME else None,
            line=line or None,
            source=self._lines.get(key),
        )

    def _branches_at(self, file: str, line: int) -> tuple[Branch, ...]:
        from hangwatch.cpython.branches import branches_at

        # What one look has no time for is left to the next.
        if (file, line) not in self._branches and self._parsed_for < _PARSING_SECONDS:
            started = time.thread_time()
            found = branches_at(self._file(file), line)
            self._parsed_for += time.thread_time() - started
            if is_installed(file):
                found = tuple(b if b.kind == "wrapper" else replace(b, source=None) for b in found)
            self._branches[file, line] = found
        return self._branches.get((file, line), ())

    def _guarded_calls(
        self, file: str, pattern: re.Pattern[bytes]
    ) -> tuple[list[Branch], set[str]]:
        """The branches around the calls that match, and the functions that hold the other calls."""
        from hangwatch.cpython.branches import asides, call_matching

        lines = enumerate(self._file(file), start=1)
        guards, functions = list[Branch](), set[str]()
        for number in islice((n for n, line in lines if pattern.search(line)), _MAX_ASIDES):
            branches = self._branches_at(file, number)
            if call := call_matching(branches, pattern):
                guards += (own := list(asides(branches, call)))
                functions.update(filter(None, [None if own else call.function]))
        return guards, functions

    def _asides_in(self, file: str) -> list[Branch]:
        """Around the file's collectives, and around the calls of its functions that hold one."""
        if file in self._asides:
            return self._asides[file]
        found, functions = self._guarded_calls(file, MAY_NEED_EVERY_RANK)
        if names := "|".join(map(re.escape, functions)):
            found += self._guarded_calls(file, re.compile(rf"(?<!def )\b(?:{names})\(".encode()))[0]
        if self._parsed_for < _PARSING_SECONDS:
            self._asides[file] = found[:_MAX_ASIDES]
        return found[:_MAX_ASIDES]

    def with_branches(self, frames: Sequence[StackFrame]) -> list[StackFrame]:
        """For a process that may be a rank. `frames` are innermost first.

        Of installed code, only what may be a decorator around the user's function is read.
        """
        found, wrappers = list(frames), 0
        for at, frame in enumerate(frames):
            is_own = frame.source is not None
            if frame.line and (is_own or wrappers > 0):
                found[at] = replace(frame, branches=self._branches_at(frame.file, frame.line))
            decorators = sum(branch.kind == "decorator" for branch in found[at].branches)
            wrappers = max(wrappers - 1, min(decorators, _MAX_WRAPPERS) * is_own)
        outermost = {frame.file: at for at, frame in enumerate(frames) if frame.source is not None}
        for file, at in outermost.items():
            found[at] = replace(found[at], branches=(*found[at].branches, *self._asides_in(file)))
        return found
