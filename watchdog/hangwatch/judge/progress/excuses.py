"""Activity that is only the noise of a wait: spinning, retrying, and restarting what dies."""

from hangwatch.judge.job.view import JobView
from hangwatch.judge.progress.activity import BULK, CPU, LIGHT, Activity
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits.classify import may_be_sampled
from hangwatch.judge.waits.polling import polled_probes
from hangwatch.libraries.rules import FOR_CHILDREN, Effect, Kind, Trait

# For each kind of activity, the time after which it is no progress.
Excuses = dict[Activity, float]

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
    # Under gVisor a fork is dear, and only a stop shows how often a thread wakes.
    forks_slowly = thread.sample.is_coarse and Activity.CHILDREN in thread.last
    if forks_slowly or (thread.rested_in and thread.rested_in.is_unseen):
        doubted |= _UNSATURATED
    doubts = dict.fromkeys(doubted, process.first_seen)
    if deeds.vain_since is None:
        return {}, doubts
    kinds = set(LIGHT if deeds.is_retrying else _RESTLESS)
    probes = polled_probes(thread)
    only_connects = bool(probes) and all(probe.kind == "address" for probe in probes)
    if only_connects or (forks_slowly and deeds.is_turned_away):
        kinds |= _UNSATURATED
    elif thread.has_state and not probes:
        kinds.discard(Activity.FILES)
    if thread.has_state and any(probe.kind == "path" and probe.succeeded for probe in probes):
        kinds.add(Activity.BULK_READ)
    excuses = dict.fromkeys(kinds, deeds.vain_since)
    return excuses, _merged(excuses, doubts)


class ExcuseFinder:
    def __init__(self, view: JobView) -> None:
        self._view = view

    def _spins(self, process: ProcessHistory, thread: ThreadHistory) -> bool:
        wait = self._view.thread_wait(process, thread)
        if wait is None or not wait.is_between_ranks or Trait.POLLED in wait.traits:
            return False
        return Trait.SPINS in wait.traits or process.may_spin

    def _spins_for_its_rank(self, process: ProcessHistory, thread: ThreadHistory) -> bool:
        """NCCL's own threads do so, unnamed. Without samples, any native thread may be one."""
        is_seen = thread.frames or (thread.sampled and thread.sampled.frames)
        if is_seen or not (process.may_spin and process.main):
            return False
        return any(self._spins(process, each) for each in (process.main, *process.in_backward))

    def _of_wait(self, process: ProcessHistory, thread: ThreadHistory) -> tuple[Excuses, Excuses]:
        spinning = dict.fromkeys(_SPINNING, thread.still_since)
        if self._spins(process, thread):
            return spinning, spinning
        main = process.main
        if main and self._spins_for_its_rank(process, thread):
            return (dict.fromkeys(CPU, main.still_since),) * 2
        wait = self._view.thread_wait(process, thread) if thread.stack or thread is main else None
        is_restless = thread.line and wait and wait.is_restless
        known = dict.fromkeys(_RESTLESS, thread.line.since) if thread.line and is_restless else {}
        if not (process.may_spin and may_be_sampled(process, thread)):
            return known, known
        # Samples that could not be taken leave no doubt to clear up until the next try.
        since = max(thread.still_since, thread.sampled_at)
        return known, _merged(known, dict.fromkeys(_SPINNING, since))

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
