"""Who has the lock that a thread or a task waits for, within one process."""

from dataclasses import dataclass
from typing import Literal

from hangwatch.incident.model import Frame
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.libraries.primitives import LOCKS
from hangwatch.observe.stack_model import Awaited, Hold, Task, Ties

# A thread that wants the GIL asks for it again after each switch interval.
_LONGEST_SWITCH_INTERVAL = 0.05

NativeWait = Literal["gil", "mutex", "join"]


@dataclass(eq=False)
class Strand:
    """A thread, or one `task` of its event loop. `frames` are innermost first."""

    thread: ThreadHistory
    frames: tuple[Frame, ...]
    task: Task | None = None

    @property
    def ties(self) -> Ties:
        return self.task.ties if self.task else ties_of(self.thread)

    @property
    def awaits(self) -> Awaited | None:
        return self.ties.awaits

    @property
    def user_frame(self) -> Frame | None:
        return next((frame for frame in self.frames if frame.user), None)

    @property
    def is_serving(self) -> bool:
        """Whether it is a task that a server has started for a connection."""
        return bool(self.task and self.task.connection and not self.task.is_root)

    @property
    def awaits_its_client(self) -> bool:
        awaited, task = self.awaits, self.task
        return bool(self.is_serving and awaited and task and awaited.target == task.connection)

    def hold(self, lock: Awaited | None) -> Hold | None:
        return next((hold for hold in self.ties.holds if lock and hold.id == lock.id), None)

    def has(self, lock: Awaited) -> bool:
        if lock.owner is not None or lock.is_owner_gone:
            return self.task is None and self.thread.sample.tid == lock.owner
        return self.hold(lock) is not None


def ties_of(thread: ThreadHistory) -> Ties:
    return thread.stack.seen.ties if thread.stack else Ties()


def awaited_lock(thread: ThreadHistory) -> Awaited | None:
    awaited, blocked = ties_of(thread).awaits, thread.sample.blocked
    return awaited if awaited and awaited.kind in LOCKS and blocked else None


def _may_want_the_gil(thread: ThreadHistory) -> bool:
    """On a busy machine it is often caught awake, between two tries."""
    blocked = thread.sample.blocked
    if blocked is None and thread.has_state and not thread.is_in_native_code:
        return True
    nap = blocked or thread.rested_in
    if nap is None or nap.call != "futex" or nap.timeout is None:
        return False
    return nap.timeout <= _LONGEST_SWITCH_INTERVAL


def native_holder(
    process: ProcessHistory, thread: ThreadHistory
) -> tuple[NativeWait, ThreadHistory | None] | None:
    """The thread that has the GIL or the mutex, or is being joined. A mutex's may be gone."""
    blocked, others = thread.sample.blocked, process.threads.values()
    if blocked and blocked.owner:
        owner = next((each for each in others if each.sample.inner_tid == blocked.owner), None)
        if blocked.futex == "mutex":
            return "mutex", owner
        # Its own stack may show that the join is a library's wait for other ranks.
        is_read = thread.native is not None or not thread.frames
        return ("join", owner) if owner and is_read else None
    if process.sample.python and _may_want_the_gil(thread):
        for other in others:
            is_unmoved = other.sample.blocked and other.woke_at < process.looked_at
            if other is not thread and is_unmoved and other.stack and other.stack.seen.has_gil:
                return "gil", other
    return None


def holding_threads(process: ProcessHistory, thread: ThreadHistory) -> list[ThreadHistory]:
    """Those that have what `thread` waits for, themselves or in a task. It may be among them."""
    if native := native_holder(process, thread):
        return [native[1]] if native[1] else []
    if (lock := awaited_lock(thread)) is None:
        return []
    return [
        other
        for other in process.threads.values()
        if other.stack
        if any(Strand(other, (), task).has(lock) for task in (None, *other.stack.seen.tasks))
    ]
