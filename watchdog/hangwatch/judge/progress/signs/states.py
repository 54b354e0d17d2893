"""A thread is in a state that it has not been in before, or keeps coming back to the same ones."""

from typing import NamedTuple

from hangwatch.cpython.model import Loop
from hangwatch.judge.progress.activity import Activity
from hangwatch.judge.progress.signs.reading import Reading, Seen
from hangwatch.libraries.rules import Effect

_REPEATS = 2
_ASKING = {Effect.ASKS, Effect.TAKES}


class Spin(NamedTuple):
    """A loop all of whose state can be read, and that has had no new one `since`.

    It `polls` if it yields or asks between its turns, and is otherwise a livelock. It
    `is_confirmed` once it has been seen to go round.
    """

    since: float
    polls: bool
    effects: frozenset[Effect]
    is_confirmed: bool


class _Around(NamedTuple):
    place: int
    loop: Loop
    user: bool
    digest: int


def _is_readable(loops: list[_Around]) -> bool:
    """Whether the innermost that can go on for ever hides nothing."""
    endless = [around.loop for around in loops if not around.loop.is_finite]
    return bool(endless) and Effect.HIDDEN not in endless[-1].effects


class _Novelty:
    """`loops` have been around the thread at every look `since` its last new state.

    A running thread changes while it is read, and a torn reading looks new. Work that has moved on
    does not go back, so one new state between old ones is taken for such a reading.
    """

    def __init__(self) -> None:
        self._seen = Seen()
        self._outlier: object = None
        self.since, self.repeats = 0.0, 0
        self.has_moved = self.has_varied = False
        self.loops: list[_Around] = []

    def see(self, state: object, loops: list[_Around], reading: Reading) -> bool:
        kept = [a for a, b in zip(loops, self.loops, strict=False) if a.place == b.place]
        is_new, outlier, self._outlier = self._seen.add(state), self._outlier, None
        is_unexplained = len(kept) < len(self.loops) and not _is_readable(kept)
        may_be_torn = self.repeats and outlier is None and not reading.is_blocked
        is_odd = is_unexplained or (is_new and len(kept) == len(self.loops))
        if is_odd and may_be_torn:
            self._outlier = state if is_new else ()
        elif is_new or state == outlier or not _is_readable(kept):
            self.since, self.repeats, self.loops = reading.now, 0, loops
            self.has_moved = self.has_varied = False
        else:
            is_same = len(kept) == len(self.loops) and kept[-1].digest == self.loops[-1].digest
            self.repeats, self.loops = self.repeats + 1, kept
            self.has_moved |= reading.is_moving
            self.has_varied |= not is_same
        return is_new

    def effects(self) -> frozenset[Effect] | None:
        """Those of the loop that keeps it here, or None if no loop can do so for ever."""
        endless = [around for around in self.loops if not around.loop.is_finite]
        if not endless or endless[-1].loop.is_timed:
            return None
        # A loop with several states may have ended many times, and been run again by an outer one.
        outer = [around for around in endless if around.user] if self.has_varied else []
        return frozenset(e for around in (*outer, endless[-1]) for e in around.loop.effects)

    def spin(self, effects: frozenset[Effect], *, polls: bool) -> Spin:
        # One long operation, such as a huge power, also stays in one state.
        return Spin(
            self.since, polls, effects, self.repeats >= _REPEATS and (polls or self.has_moved)
        )


def _only_polls(effects: frozenset[Effect]) -> bool:
    asks = not effects.isdisjoint(_ASKING) and Effect.RANDOM not in effects
    return Effect.HIDDEN not in effects and (Effect.YIELDS in effects or asks)


def _passing(reading: Reading) -> list[bool]:
    """Which frames are short calls from a loop, whose own state covers all that they can change."""
    loops = [level.state.loops if level.state else () for level in reading.levels]
    last = max((at for at, own in enumerate(loops) if own), default=len(loops))
    is_covered = last < len(loops) and Effect.HIDDEN not in loops[last][-1].effects
    return [is_covered and at > last for at in range(len(loops))]


class NewState:
    def __init__(self) -> None:
        self._whole, self._steady = _Novelty(), _Novelty()
        self.changed_at = 0.0  # When more than its counters and clocks last changed.

    def see(self, reading: Reading) -> set[Activity]:
        place, loops, whole, steady = 0, [], [], []
        for level, is_passing in zip(reading.levels, _passing(reading), strict=True):
            place = hash((place, level.file, level.function))
            if (state := level.state) and not is_passing:
                loops += [
                    _Around(
                        hash((place, loop.start, Effect.HIDDEN in loop.effects)),
                        loop,
                        level.user,
                        state.digest,
                    )
                    for loop in state.loops
                ]
                whole += [(place, state.digest)] * bool(state.digest)
                steady += [(place, state.steady)] * bool(state.steady)
            place = hash((place, level.line))
        # Calls inside a comprehension are not followed, and show only when it is caught in one.
        if reading.is_in_native_code and reading.levels[-1].user:
            loops = []
        if self._steady.see(tuple(steady), loops, reading):
            self.changed_at = reading.now
        is_new = self._whole.see(tuple(whole), loops, reading)
        return {Activity.NEW_STATE} if is_new and reading.has_run else set()

    @property
    def spin(self) -> Spin | None:
        """Counters do not matter to a loop that polls. The clock may end any other."""
        effects = self._steady.effects()
        if effects is not None and _only_polls(effects):
            return self._steady.spin(effects, polls=True)
        effects = self._whole.effects()
        if effects is not None and effects <= {Effect.PRINTS}:
            return self._whole.spin(effects, polls=False)
        return None
