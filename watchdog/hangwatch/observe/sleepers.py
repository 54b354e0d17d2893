"""What a process's threads sleep in, on a kernel whose /proc does not say. gVisor's does not.

One stop shows a thread's call. It is taken to be in that call for as long as its stack holds the
same return addresses, which needs no further stop.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from hangwatch.cpython.model import Transfer
from hangwatch.linux.memory import Memory
from hangwatch.linux.model import Blocked
from hangwatch.linux.registers import STACK_POINTER, SystemCall
from hangwatch.linux.sampler import STACK_BYTES, Copy
from hangwatch.linux.sleeps import WRITES
from hangwatch.linux.syscalls import decoded
from hangwatch.linux.unwind import Unwinder
from hangwatch.observe.model import FoundCall, ThreadSample
from hangwatch.observe.stack_model import Stack
from hangwatch.observe.wakes import Wakes

UNSEEN = Blocked(
    call="other", timeout_known=False, is_partial=True, is_fragile=True, is_unseen=True
)
_COUNTED_WRITES = ("write", "writev", "pwrite64")


@dataclass
class _Found:
    """`slots` are the places of its return addresses in the copy, and `period` is the longest that
    its call was seen to have left."""

    copy: Copy
    call: SystemCall
    slots: list[int]
    period: float = 0.0


class Sleepers:
    """For one process, until it calls exec."""

    def __init__(self, pid: int) -> None:
        self._pid, self._wakes = pid, Wakes(pid)
        self._found: dict[int, _Found] = {}
        self._wake_counts: dict[int, int] = {}
        self._old_bytes: dict[int, int] = {}
        self._transfers: dict[int, tuple[Blocked, int]] = {}

    def _is_there(self, found: _Found, memory: Memory) -> bool:
        old = found.copy.stack
        size = max(found.slots, default=STACK_BYTES) + 8
        new = memory.read(found.copy.registers[STACK_POINTER], size)
        return all(new[at : at + 8] == old[at : at + 8] for at in found.slots or range(0, 512, 8))

    def copy(self, tid: int, memory: Memory) -> Copy | None:
        """What a stop would give for a sleeper, if an earlier one still holds."""
        found = self._found.get(tid)
        return found.copy if found and self._is_there(found, memory) else None

    def _note_transfer(
        self, thread: ThreadSample, transfer: Transfer | None, memory: Memory
    ) -> FoundCall | None:
        """What its Python frame shows, which holds until a write returns or the next look."""
        self._transfers.pop(thread.tid, None)
        if transfer is None or thread.state != "S":
            return None
        fd = -1 if transfer.fd is None else transfer.fd
        call = SystemCall("write" if transfer.is_write else "recvfrom", (fd, 0, 0, 0, 0, 0))
        blocked = decoded(self._pid, call, memory)
        blocked = replace(blocked, timeout=transfer.timeout, is_partial=blocked.target is None)
        self._transfers[thread.tid] = blocked, thread.write_calls
        return FoundCall(pid=self._pid, tid=thread.tid, blocked=blocked)

    def _blocked(self, thread: ThreadSample, memory: Memory) -> Blocked:
        transfer, calls = self._transfers.get(thread.tid, (UNSEEN, None))
        if calls == thread.write_calls:
            return transfer
        if not self.copy(thread.tid, memory):
            return UNSEEN
        found = self._found[thread.tid]
        blocked = decoded(self._pid, found.call, memory)
        found.period = max(found.period, blocked.timeout or 0)
        return blocked

    def _note_stop(self, copy: Copy, unwinder: Unwinder, memory: Memory) -> FoundCall | None:
        """None if the stop found it awake."""
        call, before, bottom = copy.call, self._found.get(copy.tid), copy.registers[STACK_POINTER]
        moved = max(call.result, 0) if call and call.name in WRITES else 0
        if call is None or not (call.is_unfinished or moved):
            return None
        is_same = before is not None and self._is_there(before, memory)
        if before and is_same and call.name == "restart_syscall":
            call = before.call
        if call.name in _COUNTED_WRITES:
            # A write is counted as it returns, which the stop has made it do.
            self._old_bytes[copy.tid] = self._old_bytes.get(copy.tid, 0) + moved
        frames = unwinder.calls(copy.registers, copy.stack)
        slots = [frame.return_slot - bottom for frame in frames if frame.return_slot]
        slots = [at for at in slots if 0 <= at <= len(copy.stack) - 8]
        self._found[copy.tid] = _Found(
            copy, call, slots, before.period if before and is_same else 0
        )
        self._wakes.note_stack_pointer(copy.tid, bottom)
        blocked = decoded(self._pid, call, memory)
        return FoundCall(
            pid=self._pid, tid=copy.tid, blocked=blocked, has_moved=is_same and moved > 0
        )

    def learn_calls(
        self, threads: Sequence[ThreadSample], stack: Stack | None, copies: Sequence[Copy]
    ) -> list[FoundCall]:
        """From the threads' Python frames, and from stops."""
        transfers = {each.tid: each.transfer for each in stack.threads} if stack else {}
        with Memory(self._pid) as memory:
            read = (thread for thread in threads if thread.tid in transfers)
            calls = [self._note_transfer(thread, transfers[thread.tid], memory) for thread in read]
            if copies:
                unwinder = Unwinder(self._pid, memory)
                calls += [self._note_stop(copy, unwinder, memory) for copy in copies]
        return list(filter(None, calls))

    def _count_wakes(self, thread: ThreadSample, seconds: float) -> None:
        """A thread that keeps waking from a timed sleep does so once in each period."""
        found = self._found.get(thread.tid) if thread.blocked != UNSEEN else None
        count = math.ceil(seconds / max(found.period, 1e-3)) if found and found.period else 1
        self._wake_counts[thread.tid] = self._wake_counts.get(thread.tid, 0) + count

    def complete(
        self, threads: Sequence[ThreadSample], memory: Memory, seconds: float, *, is_python: bool
    ) -> tuple[ThreadSample, ...]:
        """With the call of each sleeper, and an estimate of its wakes."""
        tids = {thread.tid for thread in threads}
        for known in (self._found, self._wake_counts, self._old_bytes, self._transfers):
            for tid in known.keys() - tids:
                del known[tid]
        woken = self._wakes.woken(tids, memory, is_python=is_python)
        completed = []
        for thread in threads:
            blocked = self._blocked(thread, memory) if thread.state in "STt" else None
            if thread.tid in woken:
                self._count_wakes(replace(thread, blocked=blocked), seconds)
            completed.append(
                replace(
                    thread,
                    blocked=blocked,
                    sleeps=self._wake_counts.get(thread.tid, 0),
                    has_estimated_sleeps=True,
                    written_bytes=thread.written_bytes - self._old_bytes.get(thread.tid, 0),
                )
            )
        return tuple(completed)
