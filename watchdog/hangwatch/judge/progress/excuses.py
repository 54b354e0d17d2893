"""Activity that is only the noise of a wait: spinning, retrying, and restarting what dies."""

from functools import cached_property

from hangwatch.judge.job.view import JobView
from hangwatch.judge.progress.activity import BULK, CPU, LIGHT, Activity
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits.classify import could_be_native_wait
from hangwatch.judge.waits.polling import polled_probes
from hangwatch.libraries.rules import COMMUNICATION, FOR_CHILDREN, Effect, Kind, Trait

# For each kind of activity, the time after which it is no progress.
Excuses = dict[Activity, float]

_GPU_IDLE_SECONDS = 2.5
_RESTLESS = LIGHT - {Activity.CHILDREN}
_SPINNING = _RESTLESS | CPU
_UNSATURATED = CPU - {Activity.COMPUTE}


def _merged(*several: Excuses) -> Excuses:
    kinds = {kind for excuses in several for kind in excuses}
    return {kind: min(each[kind] for each in several if kind in each) for kind in kinds}


def _of_spin(thread: ThreadHistory) -> tuple[Excuses, Excuses]:
    if (spin := thread.spin) is None:
        return {}, {}
    # Whoever takes from a stream may be moving data. Anybody else's bytes are only printed.
    kinds = _SPINNING if Effect.TAKES in spin.effects else _SPINNING | BULK
    excuses = dict.fromkeys(kinds, spin.since)
    return excuses if spin.is_confirmed else {}, excuses


def _of_circle(thread: ThreadHistory) -> Excuses:
    """Fetching and storing the same pages again is no work. Computing in between may be."""
    if not thread.has_state or (circle := thread.course.circle) is None:
        return {}
    noise = _RESTLESS | BULK | _UNSATURATED | {Activity.PRINTED, Activity.LOGGED}
    # A long page arrives in other pieces each time. The loop's state shows what it received.
    noise |= {Activity.ANSWERED}
    return dict.fromkeys(noise, circle.since)


def _of_retries(process: ProcessHistory, thread: ThreadHistory) -> tuple[Excuses, Excuses]:
    """Light activity is work until a trace shows that it only repeats."""
    deeds, blocked = process.deeds_of(thread), thread.sample.blocked
    is_pausing = thread.has_state and blocked is not None and blocked.call == "sleep"
    doubted = LIGHT | {Activity.BULK_READ} if is_pausing else LIGHT
    doubts = dict.fromkeys(doubted, process.first_seen)
    if deeds.vain_since is None:
        return {}, doubts
    kinds = set(LIGHT if deeds.is_retrying else _RESTLESS)
    probes = polled_probes(thread)
    if probes and all(probe.kind == "address" for probe in probes):
        kinds |= _UNSATURATED
    elif thread.has_state and not probes:
        kinds.discard(Activity.FILES)
    if thread.has_state and any(probe.kind == "path" and probe.succeeded for probe in probes):
        kinds.add(Activity.BULK_READ)
    excuses = dict.fromkeys(kinds, deeds.vain_since)
    return excuses, _merged(excuses, doubts)


class ExcuseFinder:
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
            threads = rank.threads.values()
            return any(t.last.get(kind) == self._now for t in threads for kind in CPU)

        return self._gpus_are_idle or (len(self._ranks) > 1 and not all(map(computes, self._ranks)))

    def _is_gpu_rank(self, process: ProcessHistory) -> bool:
        return process.pid in self._view.group_of and "gpu" in process.sample.libraries

    def _of_wait(self, process: ProcessHistory, thread: ThreadHistory) -> tuple[Excuses, Excuses]:
        # NCCL's own threads spin, unnamed, for as long as their rank waits.
        owner = thread if thread.stack or process.main is None else process.main
        if owner.line is None:
            return {}, {}
        wait, since = self._view.thread_wait(process, owner), owner.line.since
        if wait and wait.kind is Kind.DEVICE and self.gpu_waits_are_work:
            return {}, {}
        is_gpu_rank, spinning = self._is_gpu_rank(process), dict.fromkeys(_SPINNING, since)
        if wait and wait.kind in COMMUNICATION and is_gpu_rank:
            if wait.kind is Kind.DEVICE or Trait.SPINS in wait.traits:
                return spinning, spinning
            if owner is not thread:
                return (dict.fromkeys(CPU, since),) * 2
        is_restless = owner is thread and wait is not None and wait.is_restless
        known = dict.fromkeys(_RESTLESS, since) if is_restless else {}
        may_spin = is_gpu_rank and self._spinning_is_suspect
        return known, spinning if may_spin and could_be_native_wait(process, owner) else known

    def _of_crashes(self, process: ProcessHistory, thread: ThreadHistory) -> Excuses:
        loop = self._view.crash_loop(process)
        kinds = {*LIGHT, *_UNSATURATED, Activity.CHILDREN_COMPUTE, Activity.PRINTED}
        others = (t for t in process.threads.values() if t is not thread and t.user_frame)
        if loop and loop.is_of_workers(process) and not any(others):
            kinds.add(Activity.RECEIVED)  # It must be who starts them, and each has a new pid.
        if loop and self._view.kind(process) in FOR_CHILDREN | {Kind.IDLE, Kind.SHARED_LOCK}:
            # It sets each new worker up, and gets new handles for it.
            kinds |= {*BULK, Activity.NEW_PLACE, Activity.SIDESTEP, Activity.RECEIVED}
        return dict.fromkeys(kinds, loop.since) if loop else {}

    def of(self, process: ProcessHistory, thread: ThreadHistory) -> tuple[Excuses, Excuses]:
        """What is known to be noise, and what a closer look might show to be."""
        certain = _merged(self._of_crashes(process, thread), _of_circle(thread))
        known, possible = zip(
            self._of_wait(process, thread),
            _of_spin(thread),
            _of_retries(process, thread),
            (certain, certain),
            strict=True,
        )
        return _merged(*known), _merged(*possible)
