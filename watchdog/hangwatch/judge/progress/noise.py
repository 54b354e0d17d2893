"""Activity that is only the noise of a wait: polling, complaining, and spinning on a GPU."""

from dataclasses import dataclass
from functools import cached_property

from hangwatch.judge.job.view import JobView
from hangwatch.judge.progress.activity import BULK_BYTES, LIGHT, Activity
from hangwatch.judge.records import NEVER, ProcessHistory, ThreadHistory
from hangwatch.judge.waits.classify import could_be_native_wait
from hangwatch.judge.waits.model import Wait
from hangwatch.judge.waits.polling import polled_probes
from hangwatch.libraries.rules import COMMUNICATION, Kind, Trait

_GPU_IDLE_SECONDS = 2.5
_NOISE = LIGHT - {Activity.CHILDREN, Activity.MOVED_ON}
_SPINNING = _NOISE | {Activity.COMPUTE}


@dataclass(frozen=True)
class Noise:
    """These kinds of activity are not progress after `since`."""

    kinds: frozenset[Activity] = frozenset()
    since: float = 0.0

    def last(self, times: dict[Activity, float]) -> float:
        counted = (min(at, self.since) if kind in self.kinds else at for kind, at in times.items())
        return max(counted, default=NEVER)


_NONE = Noise()


def polls_in_vain(process: ProcessHistory, thread: ThreadHistory, now: float) -> bool | None:
    """Whether it reads one unchanging file, or tries one address, again and again.

    None while its traces cannot tell yet.
    """
    if not thread.traces:
        return None
    trace, probes = thread.traces[-1], polled_probes(thread)
    if not probes or trace.streamed_bytes or trace.socket_bytes >= BULK_BYTES:
        return False
    watched = now - (thread.loop.since if thread.loop else now)
    for resource in filter(None, (process.resources.get(probe.target) for probe in probes)):
        if resource.age is not None and resource.age + now - process.surveyed_at < watched:
            return False
    if all(probe.count > 1 for probe in probes):
        return True
    earlier = {probe.target for probe in thread.traces[0].probes}
    return None if len(thread.traces) == 1 else all(p.target in earlier for p in probes)


def is_napping(thread: ThreadHistory) -> bool:
    """In a loop that sleeps, as opposed to one long sleep or a library's known wait."""
    blocked = thread.sample.blocked
    rule = thread.python_match.rule if thread.python_match else None
    if thread.native_match or (rule and rule.kind not in (Kind.POLL, Kind.LOCK_FILE, Kind.EVENT)):
        return False
    return (
        blocked is not None and blocked.timeout is not None and blocked.call in ("sleep", "futex")
    )


class NoiseFilter:
    """For the threads of one unit, whose ranks are `ranks`."""

    def __init__(self, view: JobView, ranks: list[ProcessHistory]) -> None:
        self._view, self._ranks, self._now = view, ranks, view.now

    @cached_property
    def _gpus_are_idle(self) -> bool:
        live = [rank for rank in self._ranks if rank.alive]
        known = [gpu.utilisation for rank in live for gpu in rank.sample.gpus]
        is_quiet = all(self._now - rank.gpu_busy_at > _GPU_IDLE_SECONDS for rank in live)
        return bool(known) and None not in known and is_quiet

    @cached_property
    def gpu_waits_are_work(self) -> bool:
        """Whether the ranks all wait on their GPUs, as those of a healthy job do."""
        kinds = {self._view.kind(rank) for rank in self._ranks}
        return kinds <= {Kind.DEVICE} and not self._gpus_are_idle

    @cached_property
    def kernels_are_work(self) -> bool:
        """Whether a busy GPU is progress. A collective's kernel is busy while it waits."""
        return not any(self._view.kind(rank) in COMMUNICATION for rank in self._ranks)

    @cached_property
    def _spinning_is_suspect(self) -> bool:
        def computes(rank: ProcessHistory) -> bool:
            return any(t.last.get(Activity.COMPUTE) == self._now for t in rank.threads.values())

        return self._gpus_are_idle or (len(self._ranks) > 1 and not all(map(computes, self._ranks)))

    def _is_gpu_rank(self, process: ProcessHistory) -> bool:
        return process.pid in self._view.group_of and "gpu" in process.sample.libraries

    def may_spin(self, process: ProcessHistory) -> bool:
        return self._is_gpu_rank(process) and self._spinning_is_suspect

    def of(self, process: ProcessHistory, thread: ThreadHistory) -> tuple[Noise, Noise]:
        """The thread's known noise, and what a closer look might show to be noise."""
        # NCCL's own threads spin, unnamed, for as long as their rank waits.
        owner = thread if thread.stack or process.main is None else process.main
        if owner.line is None:
            return _NONE, _NONE
        wait, since = self._view.thread_wait(process, owner), owner.line.since
        if wait and wait.kind is Kind.DEVICE and self.gpu_waits_are_work:
            return _NONE, _NONE
        if wait and wait.kind in COMMUNICATION and self._is_gpu_rank(process):
            if wait.kind is Kind.DEVICE or Trait.SPINS in wait.traits:
                return Noise(_SPINNING, since), Noise(_SPINNING, since)
            if owner is not thread:
                return (Noise(frozenset({Activity.COMPUTE}), since),) * 2
        known = Noise(_NOISE, since) if owner is thread and wait and wait.is_restless else _NONE
        if self.may_spin(process) and could_be_native_wait(process, owner):
            return known, Noise(_SPINNING, since)
        if owner is not thread or known.kinds:
            return known, known
        if process.sample.libraries and could_be_native_wait(process, thread):
            return _NONE, Noise(_NOISE, since)
        return self._of_loop(process, thread, wait)

    def _of_loop(
        self, process: ProcessHistory, thread: ThreadHistory, wait: Wait | None
    ) -> tuple[Noise, Noise]:
        in_vain, probes = polls_in_vain(process, thread, self._now), polled_probes(thread)
        if in_vain is False or thread.loop is None:
            return _NONE, _NONE
        kinds = {Activity.READ, Activity.FILES}
        if all(probe.kind == "address" for probe in probes):
            kinds |= {Activity.LIGHT_CPU, Activity.NETWORK}
        if in_vain is None:
            unsettled = Noise(frozenset({*kinds, Activity.WRITE}), thread.loop.since)
            return _NONE, unsettled if is_napping(thread) else _NONE
        is_lock = wait is not None and wait.kind in (Kind.FILE_LOCK, Kind.LOCK_FILE)
        is_failing = not all(probe.succeeded for probe in probes)
        complaints = [line for trace in thread.traces for line in trace.complaints]
        only_complains = is_failing and len(complaints) > len(set(complaints)) == 1
        if (is_lock or only_complains) and not any(trace.writes_more for trace in thread.traces):
            kinds.add(Activity.WRITE)
        return (Noise(frozenset(kinds), thread.loop.since),) * 2
