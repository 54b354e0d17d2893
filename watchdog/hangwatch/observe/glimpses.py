"""A light look at a Python process: where its threads and tasks stand, and none of their values."""

import contextlib
import itertools
from collections.abc import Sequence

from msgspec.structs import replace

from hangwatch.cpython.errors import Exhausted
from hangwatch.cpython.heap import PyFrame, PyThread
from hangwatch.cpython.positions import PositionReader
from hangwatch.cpython.scope import Resolver
from hangwatch.libraries.matching import is_installed, is_standard
from hangwatch.libraries.pacing import is_import, step_counter
from hangwatch.linux import procfs
from hangwatch.observe.frames import Sources, ThreadIds, rarest
from hangwatch.observe.model import ProcessSample
from hangwatch.observe.stack_model import Glimpse, Printed, StackFrame, Strand

MAX_STRANDS = 16
_MAX_LIBRARY_FRAMES = 8
_MAX_OWN_FRAMES = 16
_READS = 4_000


def _worth_counting(frames: Sequence[PyFrame]) -> set[int]:
    """The user's frames, and the first few of the package that the last of them has called."""
    outermost_first = range(len(frames))[::-1]
    own = [at for at in outermost_first if not is_installed(frames[at].code.file)]
    called = range(own[-1])[::-1] if own else outermost_first
    # A module's code is long, and its loops are not the job's.
    until_an_import = itertools.takewhile(lambda at: not is_import(frames[at].code.file), called)
    packaged = [at for at in until_an_import if not is_standard(frames[at].code.file)]
    known = (at for at, f in enumerate(frames) if step_counter(f"{f.code.file}:{f.code.name}"))
    return {*own[:_MAX_OWN_FRAMES], *packaged[:_MAX_LIBRARY_FRAMES], *known}


class Glimpser:
    """For one look."""

    def __init__(
        self, process: ProcessSample, resolver: Resolver, ids: ThreadIds, sources: Sources
    ) -> None:
        self._process, self._heap, self._ids = process, resolver.heap, ids
        self._positions, self._sources = PositionReader(resolver), sources

    def glimpse(self) -> Glimpse:
        threads = [thread for thread in self._heap.threads() if thread.frames]
        shapes = [tuple((f.code, f.offset) for f in thread.frames) for thread in threads]
        strands = [self._thread(threads[at]) for at in rarest(shapes, MAX_STRANDS)]
        printed: list[Printed] = []
        self._heap.allow(8 * _READS)
        with contextlib.suppress(Exhausted):
            for fd, name in (1, "stdout"), (2, "stderr"):
                written, held = map(procfs.decode, self._heap.last_printed(name))
                printed.append(Printed(fd=fd, written=written, held=held))
            if any("/asyncio/" in frame.file for strand in strands for frame in strand.frames):
                strands += self._tasks()
        return Glimpse(pid=self._process.pid, strands=tuple(strands), printed=tuple(printed))

    def _frames(self, frames: Sequence[PyFrame]) -> tuple[StackFrame, ...]:
        found = [self._sources.frame(f.code.qualified_name, f.code.file, f.line) for f in frames]
        self._heap.allow(_READS)
        with contextlib.suppress(Exhausted):
            for at in sorted(_worth_counting(frames), reverse=True):
                if positions := self._positions.of(frames[at]):
                    found[at] = replace(found[at], positions=positions)
        return tuple(found)

    def _thread(self, thread: PyThread) -> Strand:
        tid, callee = self._ids.find(thread.ident, thread.native_id), None
        status = procfs.read(f"/proc/{self._process.pid}/task/{tid}/stat")
        frames = self._frames(thread.frames)
        with contextlib.suppress(Exhausted):
            callee = self._heap.called_by(thread.frames[0])
        return Strand(
            id=tid or thread.ident,
            frames=frames,
            is_asleep=status.rpartition(b") ")[2][:1] == b"S",
            callee=callee.name if callee and not callee.code else None,
        )

    def _tasks(self) -> list[Strand]:
        tasks = self._heap.tasks()
        own = [t for t in tasks if any(not is_installed(f.code.file) for f in t.frames)]
        shapes = [tuple((f.code, f.offset) for f in task.frames) for task in own]
        return [
            Strand(id=own[at].address, frames=self._frames(own[at].frames), is_task=True)
            for at in rarest(shapes, MAX_STRANDS)
        ]
