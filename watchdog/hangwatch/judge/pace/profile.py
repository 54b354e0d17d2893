"""Where one process's time goes, from its glimpses. Times are the job's age in seconds."""

import enum
import functools
import itertools
from collections import Counter, deque
from typing import NamedTuple

from hangwatch.incident.model import Frame
from hangwatch.judge.pace.steps import LoopTimer
from hangwatch.judge.stacks import as_frame
from hangwatch.libraries.matching import (
    bare_name,
    is_standard,
    is_user_file,
    match_callee,
    match_python,
    roles_of_call,
)
from hangwatch.libraries.pacing import may_meet_ranks
from hangwatch.libraries.rules import COMMUNICATION, FOR_CHILDREN, CodeRole, Kind
from hangwatch.observe.stack_model import Glimpse, StackFrame, Strand

_MAX_SAMPLES = 256
_APART_SECONDS = 0.2
# One glimpse says little about a longer time than this.
_MOST_WEIGHT = 2.5
# Once it has been in one part of its program for this long, earlier parts are left out.
_SETTLED_SECONDS = 3.0
_INNERMOST = 24
_ANONYMOUS = ("<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>", "<lambda>")
_FOR_THREADS = frozenset({Kind.JOIN, Kind.FUTURE, Kind.EVENT_LOOP})


class Doing(enum.Enum):
    OWN_WORK = enum.auto()  # Or a sleep or a wait that nothing in the job is known to end.
    AWAITS_THREADS = enum.auto()  # Or tasks.
    MAY_AWAIT_THREADS = enum.auto()  # In a queue or an event.
    AWAITS_PROCESSES = enum.auto()
    AWAITS_RANKS = enum.auto()


class _Sample(NamedTuple):
    """`site` is its own innermost line, and `inside` the library call there. `place` is what its
    time is put down to, and `stage` the part of the program that it is in."""

    at: float
    weight: float
    site: Frame
    inside: str | None
    place: tuple[str, str, int | None]
    stage: int
    doing: Doing
    is_asleep: bool


class HotSpot(NamedTuple):
    """A function with its commonest line and call, or one line of the outermost loop."""

    place: object
    frame: Frame
    inside: str | None
    share: float


@functools.lru_cache(1024)
def _known_wait(calls: tuple[tuple[str, str], ...], callee: str | None) -> tuple[Kind, str] | None:
    frames = [Frame(function=function, file=file) for file, function in calls]
    match = match_python(frames) or (match_callee(callee) if callee else None)
    return (match.rule.kind, match.call) if match else None


def _doing(strand: Strand, kind: Kind | None) -> Doing:
    callee = strand.callee if strand.is_asleep else None
    if kind in COMMUNICATION or (callee and may_meet_ranks(callee)):
        return Doing.AWAITS_RANKS
    if kind in _FOR_THREADS:
        return Doing.AWAITS_THREADS
    if kind in (Kind.QUEUE, Kind.EVENT):
        return Doing.MAY_AWAIT_THREADS
    is_for_a_child = callee is not None and callee.startswith(("posix.wait", "posix.system"))
    is_passive = kind in FOR_CHILDREN or kind is Kind.IDLE or is_for_a_child
    return Doing.AWAITS_PROCESSES if is_passive else Doing.OWN_WORK


def _own_frames(strand: Strand) -> tuple[StackFrame, ...]:
    """Outermost first. A forked child has its parent's too, whose loops it will never go round."""
    roles = (roles_of_call(frame.file, frame.function) for frame in strand.frames)
    forks = (at for at, each in enumerate(roles) if CodeRole.MULTIPROCESSING_CHILD in each)
    return strand.frames[next(forks, len(strand.frames)) :: -1]


def _is_a_name(function: str) -> bool:
    """Unlike that of a decorator's wrapper, or of a private helper."""
    return "<" not in function and not bare_name(function).startswith("_")


def _stage(frames: list[tuple[StackFrame, bool]]) -> int:
    """The user's first calls, as far as the first loop."""
    path: list[object] = []
    own = itertools.takewhile(lambda f: f[1], itertools.dropwhile(lambda f: not f[1], frames))
    for frame, _ in own:
        if frame.positions:
            return hash((*path, frame.function, frame.positions[0].start))
        path.append((frame.function, frame.line))
    return hash(tuple(path))


class StrandProfile:
    """One thread or task."""

    def __init__(self) -> None:
        self.loops = LoopTimer()
        self.has_user_code = False
        self._samples: deque[_Sample] = deque(maxlen=_MAX_SAMPLES)
        self._window: list[_Sample] | None = None

    def see(self, strand: Strand, command: str, now: float) -> None:
        frames = [(f, is_user_file(f.file_end or f.file, command)) for f in _own_frames(strand)]
        self.loops.see(frames, now, is_running=not strand.is_asleep)
        own = [at for at, (_, is_users) in enumerate(frames) if is_users]
        self.has_user_code = bool(own)
        packaged = [at for at, (frame, _) in enumerate(frames) if not is_standard(frame.file)]
        candidates = own or packaged or [len(frames) - 1]
        named = [at for at in candidates if bare_name(frames[at][0].function) not in _ANONYMOUS]
        site, called = frames[(named or candidates)[-1]][0], frames[candidates[-1] + 1 :]
        calls = tuple((frame.file, frame.function) for frame, _ in called[::-1][:_INNERMOST])
        if not own:
            calls = tuple((frame.file, frame.function) for frame in strand.frames[:_INNERMOST])
        kind, inside = _known_wait(calls, strand.callee) or (None, None)
        outermost = next(
            (frame for frame, is_users in frames if is_users and frame.positions), None
        )
        is_by_line = site is outermost or site.function == "<module>"
        gap = now - self._samples[-1].at if self._samples else _APART_SECONDS
        self._window = None
        self._samples.append(
            _Sample(
                at=now,
                weight=min(max(gap, 1e-3), _MOST_WEIGHT),
                site=as_frame(site, command),
                inside=inside
                or next(filter(_is_a_name, (f.function for f, _ in called)), strand.callee),
                place=(site.file, site.function, site.line if is_by_line else None),
                stage=_stage(frames),
                doing=_doing(strand, kind),
                is_asleep=strand.is_asleep,
            )
        )

    @property
    def window(self) -> list[_Sample]:
        """The samples that count, newest first. An hour ago it may have been importing."""
        if self._window is None:
            every = list(reversed(self._samples))
            recent = list(itertools.takewhile(lambda s: s.stage == every[0].stage, every))
            self._window = recent if every[0].at - recent[-1].at >= _SETTLED_SECONDS else every
        return self._window

    @property
    def seconds(self) -> float:
        return self.window[0].at - self.window[-1].at

    @property
    def observations(self) -> float:
        """How many samples its shares rest on, where those in quick succession count as fewer."""
        return sum(min(sample.weight / _APART_SECONDS, 1) for sample in self.window[:-1])

    def _share(self, samples: list[_Sample]) -> float:
        return sum(s.weight for s in samples) / sum(s.weight for s in self.window)

    def share_of(self, doing: Doing) -> float:
        return self._share([sample for sample in self.window if sample.doing is doing])

    @property
    def busy_share(self) -> float:
        return self._share([sample for sample in self.window if not sample.is_asleep])

    def hot_spots(self) -> list[HotSpot]:
        """Hottest first."""
        by_place: dict[object, list[_Sample]] = {}
        for sample in self.window:
            by_place.setdefault(sample.place, []).append(sample)
        spots = []
        for place, samples in by_place.items():
            weights = Counter[tuple[Frame, str | None]]()
            for sample in samples:
                weights[sample.site, sample.inside] += round(sample.weight * 1000)
            spots.append(HotSpot(place, *weights.most_common(1)[0][0], self._share(samples)))
        return sorted(spots, key=lambda spot: -spot.share)


class Profile:
    """One process, during one test or outside any. `last` is its latest glimpse, from `seen_at`."""

    def __init__(self, glimpse: Glimpse, command: str, now: float) -> None:
        self._strands: dict[int, StrandProfile] = {}
        self.see(glimpse, command, now)

    def see(self, glimpse: Glimpse, command: str, now: float) -> None:
        self.last, self.seen_at = glimpse, now
        known, self._strands = self._strands, {}
        for strand in glimpse.strands:
            self._strands[strand.id] = known.get(strand.id) or StrandProfile()
            self._strands[strand.id].see(strand, command, now)

    @property
    def _main(self) -> StrandProfile:
        return self._strands.get(self.last.pid) or next(iter(self._strands.values()))

    @property
    def loops(self) -> LoopTimer:
        """The main thread may count the steps that another one works on."""
        timers = (self._main.loops, self.worker.loops)
        return max(
            timers,
            key=lambda t: (
                any(c.step_seconds for c in t.counted),
                bool(t.counted),
                bool(t.current),
            ),
        )

    @property
    def worker(self) -> StrandProfile:
        """The main thread, or else the thread or task that it seems to be waiting for."""
        main = self._main
        sure, possible = map(main.share_of, (Doing.AWAITS_THREADS, Doing.MAY_AWAIT_THREADS))
        if sure + possible < 0.5 and main.has_user_code:
            return main

        def promise(strand: StrandProfile) -> tuple[bool, bool, float]:
            loops = strand.loops.telling()
            has_an_end = any(loop.position.left is not None for loop in loops)
            return strand.busy_share > 0.5, has_an_end, strand.share_of(Doing.OWN_WORK)

        others = [s for s in self._strands.values() if s.has_user_code and s is not main]
        if possible > sure:  # A thread that only ticks will not end that wait.
            others = [strand for strand in others if any(promise(strand)[:2])]
        return max(others, key=promise, default=main)
