"""Which kinds of activity are progress in a thread, by how near the path of waits it lies."""

import enum

from hangwatch.judge.progress.activity import BULK, HEAVY, LIGHT, Activity
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits.model import Wait
from hangwatch.libraries.rules import COMMUNICATION, Kind, ThreadTrait, Trait


class Place(enum.IntEnum):
    ASIDE = enum.auto()  # No wait names it, but it may be who will set an event or fill a queue.
    POLLED = enum.auto()  # A child of a process that polls, sleeps or listens.
    AWAITED = enum.auto()


# These count in any thread that is not a sidecar's.
_WORK = HEAVY | {
    Activity.NEW_PLACE, Activity.COUNTDOWN, Activity.EXIT_TEST, Activity.TAKEN,
    Activity.SIDESTEP, Activity.CHANGED_FILES,
}  # fmt: skip
_OF_READ_AWAITED = _WORK | {
    Activity.FIRST_LOOK, Activity.RECEIVED, Activity.SOME_CPU, Activity.FILES, Activity.DRAINED,
    Activity.SOUGHT_FILES, Activity.SENT, Activity.STREAMED, Activity.ANSWERED,
}  # fmt: skip
_OF_UNREAD = {
    Place.ASIDE: _WORK | {Activity.SOME_CPU},
    Place.POLLED: _WORK
    | {Activity.SOME_CPU, Activity.WRITE, Activity.FILES, Activity.PRINTED, Activity.CHILDREN},
    Place.AWAITED: _OF_READ_AWAITED | LIGHT | {Activity.PRINTED, Activity.LOGGED},
}
# A rendezvous or a store's client has a retry loop of its own, whose state keeps changing.
_STEPPING_WAITS = COMMUNICATION - {Kind.STORE}


def standard(
    process: ProcessHistory, thread: ThreadHistory, wait: Wait | None, place: Place
) -> frozenset[Activity]:
    if ThreadTrait.RUNS_COLLECTIVES in thread.traits:
        return _OF_UNREAD[Place.AWAITED]
    if thread.stack and thread.stack.runs_a_sidecar:
        return _WORK - BULK
    is_in_native_code = thread.is_in_native_code and not (wait and wait.rule)
    if not thread.has_state or is_in_native_code:
        return _OF_UNREAD[place]
    if place is not Place.AWAITED:
        return _WORK
    if wait and wait.kind in _STEPPING_WAITS and Trait.POLLED not in wait.traits:
        return _OF_READ_AWAITED | {Activity.NEW_STATE}
    return _OF_READ_AWAITED
