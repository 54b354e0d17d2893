"""What ties a process's threads and tasks to each other: what each awaits, holds and can reach.

Holders are only looked for while somebody waits, and then only for what is awaited.
"""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from hangwatch.cpython import awaits, locks, references
from hangwatch.cpython.errors import Exhausted
from hangwatch.cpython.heap import PyFrame, PyTask, PyThread
from hangwatch.cpython.scope import Resolver
from hangwatch.libraries.matching import is_installed
from hangwatch.libraries.primitives import KINDS_BY_CLASS, LOCKS, SIGNALS
from hangwatch.linux import procfs
from hangwatch.observe.frames import MAX_NAME, Sources
from hangwatch.observe.stack_model import Awaited, FailedTask, Hold, StackFrame, Ties

_READS_FOR_ONE, _READS_FOR_FAILURES = 3_000, 12_000
_MAX_FAILURES, _MAX_OWN_FRAMES = 8, 8


def _own(frames: Sequence[PyFrame]) -> list[PyFrame]:
    return [frame for frame in frames if not is_installed(frame.code.file)][:_MAX_OWN_FRAMES]


class TieReader:
    """For one look. `tids` has the kernel's id for each thread's identifier.

    Ask for every wait first, since the rest depends on what is awaited.
    """

    def __init__(
        self, pid: int, resolver: Resolver, sources: Sources, tids: dict[int, int | None]
    ) -> None:
        self._pid, self._resolver, self._heap = pid, resolver, resolver.heap
        self._sources, self._tids = sources, tids
        self._locks: set[int] = set()
        self._signals: set[int] = set()
        # By the object in whose method they are awaited.
        self._owners: dict[int, set[int]] = {}

    @contextlib.contextmanager
    def _rationed(self, reads: int = _READS_FOR_ONE) -> Iterator[None]:
        self._heap.allow(reads)
        with contextlib.suppress(Exhausted):
            yield

    def _noted(self, awaited: Awaited, frames: Sequence[PyFrame]) -> Awaited:
        if awaited.kind == "get" and (own := _own(frames)):
            is_a_pool = locks.is_given_back(self._resolver, own[0], awaited.id)
            awaited = replace(awaited, is_given_back=is_a_pool)
        if awaited.kind in LOCKS:
            self._locks.add(awaited.id)
        elif awaited.kind in SIGNALS and (own := _own(frames)):
            self._signals.add(awaited.id)
            if owner := own[0].locals.get("self"):
                self._owners.setdefault(owner, set()).add(awaited.id)
        return awaited

    def _target(self, fd: int | None) -> str | None:
        target = None if fd is None else procfs.link(f"/proc/{self._pid}/fd/{fd}")
        return target if target and target.startswith(("pipe:", "socket:")) else None

    def _name(self, frames: Sequence[PyFrame], address: int) -> str | None:
        name = references.name_in(self._resolver, _own(frames)[:1], address)
        return name and name[:MAX_NAME]

    def wait_of_thread(self, thread: PyThread) -> Awaited | None:
        heap = self._heap
        with self._rationed():
            if (wanted := locks.wanted(heap, thread.frames)) is None:
                return None
            module = heap.attribute(wanted.address, "name") if wanted.kind == "import" else 0
            awaited = Awaited(
                kind=KINDS_BY_CLASS.get(heap.type_name(wanted.address), wanted.kind),
                id=wanted.address,
                name=heap.text(module, MAX_NAME) or self._name(thread.frames, wanted.address),
                owner=self._tids.get(wanted.owner or 0),
                is_owner_gone=wanted.owner is not None and wanted.owner not in self._tids,
            )
            return self._noted(awaited, thread.frames)
        return None

    def wait_of_task(self, task: PyTask, known: Collection[int]) -> Awaited | None:
        with self._rationed():
            if (found := awaits.awaiting(self._heap, task.frames, known)) is None:
                return None
            awaited = Awaited(
                kind=found.kind,
                id=found.address,
                name=self._name(task.frames, found.address),
                tasks=found.tasks,
                needs_one=found.needs_one,
                target=self._target(found.fd),
                child=found.child,
            )
            return self._noted(awaited, task.frames)
        return None

    def has_gil(self, thread: PyThread) -> bool:
        with self._rationed():
            return self._heap.has_gil(thread)
        return False

    def connection(self, task: PyTask) -> str | None:
        with self._rationed():
            return self._target(awaits.connection(self._heap, task.frames))
        return None

    def _frame(self, frame: PyFrame, line: int | None) -> StackFrame:
        return self._sources.frame(frame.code.qualified_name, frame.code.file, line)

    def _holds(self, frames: Sequence[PyFrame]) -> Iterator[Hold]:
        for each in locks.taken(self._resolver, frames, self._locks):
            yield Hold(
                id=each.address,
                at=self._frame(each.frame, each.frame.code.line_at(each.offset)),
                depth=each.depth,
                name=each.name,
                is_in_a_generator=each.frame is not frames[each.depth],
            )

    def _reached(self, frames: Sequence[PyFrame], depth: int) -> list[int]:
        roots = (each for frame in frames for each in references.variables(self._heap, frame))
        return references.reachable(self._heap, roots, depth)

    def _uses(self, frames: Sequence[PyFrame], depth: int = 1) -> tuple[int, ...]:
        reached = self._reached(_own(frames), depth) if self._signals else ()
        return tuple(each for each in reached if each in self._signals)

    def ties(self, frames: Sequence[PyFrame], awaited: Awaited | None, *, is_task: bool) -> Ties:
        with self._rationed():
            uses = self._uses(frames) if is_task else ()
            return Ties(awaits=awaited, holds=tuple(self._holds(frames)), uses=uses)
        return Ties(awaits=awaited, is_partial=True)

    def _finished(self, tasks: Collection[PyTask]) -> Iterator[int]:
        """From 3.14 only variables lead to them."""
        near = self._reached([frame for task in tasks for frame in _own(task.frames)], 2)
        others = dict.fromkeys((*near, *self._heap.known_tasks())).keys() - {
            t.address for t in tasks
        }
        return (each for each in others if awaits.is_task(self._heap, each))

    def failed_tasks(self, tasks: Collection[PyTask]) -> tuple[FailedTask, ...]:
        """They matter only while something is awaited that a task could have ended."""
        found: list[FailedTask] = []
        with self._rationed(_READS_FOR_FAILURES):
            finished = self._finished(tasks) if self._signals else ()
            errors = filter(None, (awaits.failure(self._heap, task) for task in finished))
            for error in itertools.islice(errors, _MAX_FAILURES):
                text = ": ".join(filter(None, (error.name, error.message)))
                frames = tuple(self._frame(frame, frame.line) for frame in error.frames)
                # It may have died with the future in its hands, so that no variable leads there.
                owners = (frame.locals.get("self", 0) for frame in _own(error.frames))
                shared = (each for owner in owners for each in self._owners.get(owner, ()))
                uses = (*self._uses(error.frames[::-1], 2), *shared)
                found.append(FailedTask(error=text, frames=frames, uses=uses))
        return tuple(found)
