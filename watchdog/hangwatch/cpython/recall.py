"""Gives a frame's last answer again while the memory that it was read from has not changed.

Most frames of most looks are as they were. Comparing costs a tenth of working them out.
"""

from collections.abc import Callable, Hashable
from typing import TypeVar, cast

from hangwatch.cpython.digests import keyed
from hangwatch.cpython.footprint import PAGE, footprint_of
from hangwatch.cpython.look import Answer, Look
from hangwatch.cpython.pages import MAX_TRAIL

_MAX_ANSWERS = 256
_T = TypeVar("_T")


def recall(look: Look, key: Hashable, work_out: Callable[[], _T]) -> _T:
    """A call may hold others. It is kept only once all of those were answered from memory, so
    that a thread at work does not pay for a footprint that will never be used."""
    answers = look.runtime.answers
    known = answers.pop(key, None)
    if known and keyed(look.gather(known.footprint)) == known.digest:
        answers[key] = known
        look.charge(known.cost)
        if look.trail.maxlen:  # Only an answer around this one needs it.
            look.trail.extend([(page * PAGE, picker) for page, picker in known.footprint])
        return cast(_T, known.value)
    look.trail.append(None)
    before = look.left
    value, trail = look.traced(work_out)
    if None not in trail and len(trail) < MAX_TRAIL and not look.is_torn:
        if len(answers) >= _MAX_ANSWERS:
            del answers[next(iter(answers))]
        footprint = footprint_of({*filter(None, trail)})
        answers[key] = Answer(value, footprint, keyed(look.gather(footprint)), before - look.left)
    return value
