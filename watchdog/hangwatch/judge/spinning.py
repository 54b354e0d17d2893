"""Tells a wait that spins from work in native code, by a thread's samples."""

from typing import NamedTuple

from hangwatch.incident.model import Frame
from hangwatch.libraries.matching import WaitMatch, match_native
from hangwatch.libraries.rules import Trait
from hangwatch.observe.stack_model import NativeStack, Samples


class Sampled(NamedTuple):
    """A thread that was in one wait at every stop has a `match`, and `callers` are the addresses
    that led to it, with their `states`. One that has `frames` and no match was at work."""

    frames: tuple[Frame, ...] = ()
    match: WaitMatch | None = None
    callers: tuple[int, ...] = ()
    states: tuple[int, ...] = ()

    @property
    def is_work(self) -> bool:
        return bool(self.frames) and self.match is None

    @property
    def names_its_call(self) -> bool:
        return self.match is not None and Trait.GENERIC not in self.match.rule.traits

    def is_in_the_wait_of(self, other: "Sampled") -> bool:
        """One of the two walks may have been cut short."""
        if not (self.match and other.match and self.match.call == other.match.call):
            return False
        callers = zip(self.callers, other.callers, strict=False)
        # A caller whose variables have changed has been returned to, and has called again.
        states = zip(self.states, other.states, strict=False)
        return all(a == b for a, b in callers) and all(a == b for a, b in states if a and b)


_IN_THE_INTERPRETER = Frame(function="_PyEval_EvalFrameDefault", file="", native=True)
_MAY_BE_POLLED = Trait.GENERIC | Trait.ONLY_ASKS
_FEWEST_STOPS = 3


def _one(stack: NativeStack) -> Sampled:
    frames = tuple(Frame(function=f.function, file=f.file, native=True) for f in stack.frames)
    match = match_native(frames)
    if match is None:
        return Sampled(frames or (_IN_THE_INTERPRETER,))
    callers = slice(match.depth + 1, None)
    states = () if match.rule.traits & _MAY_BE_POLLED else stack.states[callers]
    return Sampled(frames, match, stack.addresses[callers], states)


def weigh(samples: Samples) -> Sampled:
    """A solver's loop passes through many waits, and computes between them."""
    found = [(_one(stack), stack.is_whole) for stack in samples.stacks]
    # A walk that broke off may have been on its way to the wait.
    telling = [each for each, is_whole in found if each.match or is_whole]
    if not telling or 2 * len(telling) < len(found):
        return Sampled(found[0][0].frames) if found else Sampled()
    # One that broke off inside a library does not show through which call that was entered.
    exact = [each for each, is_whole in found if is_whole or each.names_its_call]
    telling = exact or telling
    first = max(telling, key=lambda each: len(each.callers))
    if not all(map(first.is_in_the_wait_of, telling)):
        return Sampled(first.frames)
    return first if len(found) >= _FEWEST_STOPS else Sampled()
