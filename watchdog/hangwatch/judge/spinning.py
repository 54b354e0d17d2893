"""Tells a wait that spins from work in native code, by a thread's samples."""

from typing import NamedTuple

from hangwatch.incident.model import Frame
from hangwatch.libraries.matching import WaitMatch, match_native
from hangwatch.observe.model import NativeStack, Samples


class Sampled(NamedTuple):
    """A thread that was in one wait at every stop has a `match`, and `callers` are the addresses
    that led to it. One that has `frames` and no match was at work."""

    frames: tuple[Frame, ...] = ()
    match: WaitMatch | None = None
    callers: tuple[int, ...] = ()

    @property
    def is_work(self) -> bool:
        return bool(self.frames) and self.match is None

    def is_in_the_wait_of(self, other: "Sampled") -> bool:
        """One of the two walks may have been cut short."""
        if not (self.match and other.match and self.match.call == other.match.call):
            return False
        return all(a == b for a, b in zip(self.callers, other.callers, strict=False))


_IN_THE_INTERPRETER = Frame(function="_PyEval_EvalFrameDefault", file="", native=True)


def _one(stack: NativeStack) -> Sampled:
    frames = tuple(Frame(function=f.function, file=f.file, native=True) for f in stack.frames)
    match = match_native(frames)
    callers = stack.addresses[match.depth + 1 :] if match else ()
    return Sampled(frames or (_IN_THE_INTERPRETER,), match, callers)


def weigh(samples: Samples) -> Sampled:
    """A solver's loop passes through many waits, and computes between them."""
    found = [(_one(stack), stack.is_whole) for stack in samples.stacks]
    # A walk that broke off may have been on its way to the wait.
    telling = [each for each, is_whole in found if each.match or is_whole]
    if not telling or 2 * len(telling) < len(found):
        return Sampled(found[0][0].frames) if found else Sampled()
    first = max(telling, key=lambda each: len(each.callers))
    return first if all(map(first.is_in_the_wait_of, telling)) else Sampled(first.frames)
