"""Which thread holds up a library that waits for its own threads, and does not say for which."""

import itertools
from enum import IntEnum

from hangwatch.cpython.model import Loop
from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits.model import Form, Wait
from hangwatch.libraries.primitives import is_part_of_a_primitive, runs_tasks, starts_a_program
from hangwatch.libraries.rules import COMMUNICATION, CodeRole, Kind

_FOR_OUTSIDERS = COMMUNICATION | {
    Kind.KERNEL, Kind.STOPPED, Kind.INPUT, Kind.DEBUGGER, Kind.FILE_LOCK, Kind.LOCK_FILE,
}  # fmt: skip


class _Suspicion(IntEnum):
    NONE = 0
    HAS_A_TASK = 1
    CALLED_BACK = 2
    CIRCLES = 3


def _is_called_back(thread: ThreadHistory) -> bool:
    """Whether a library has called the user's code, and cannot go on until that returns."""
    own = itertools.takewhile(lambda frame: not starts_a_program(frame.file), thread.frames)
    callers = itertools.dropwhile(lambda frame: not frame.user, own)
    files = (frame.file for frame in callers if not frame.user)
    return not all(is_part_of_a_primitive(file) or runs_tasks(file) for file in files)


def _resting_loop(thread: ThreadHistory, wait: Wait) -> Loop | None:
    """The user's loop in which it pauses between turns, as a monitor or a consumer does."""
    levels = thread.stack.levels if thread.stack else ()
    loops = [loop for level in levels if level.user and level.state for loop in level.state.loops]
    rests = wait.kind in (Kind.SLEEP, Kind.POLL, Kind.EVENT, Kind.QUEUE) and not wait.subject
    return loops[-1] if rests and loops else None


def _suspicion(thread: ThreadHistory, wait: Wait | None) -> _Suspicion:
    if wait and wait.form is Form.LIVELOCK:
        return _Suspicion.CIRCLES
    loop, kind = _resting_loop(thread, wait) if wait else None, wait.kind if wait else None
    awaits_a_client = kind is Kind.SOCKET and CodeRole.REQUEST_HANDLER in thread.roles
    if kind in (Kind.IDLE, Kind.EVENT_LOOP) or awaits_a_client or (loop and loop.is_endless):
        return _Suspicion.NONE
    if _is_called_back(thread):
        return _Suspicion.CALLED_BACK
    # An executor is also a common place to run a monitor.
    has_a_task = CodeRole.EXECUTOR_THREAD in thread.roles and not (thread.housekeeping or loop)
    return _Suspicion.HAS_A_TASK if has_a_task else _Suspicion.NONE


def suspects(view: JobView, process: ProcessHistory) -> list[ThreadHistory]:
    """The likeliest of the threads, beside the main one, that have stopped in mid-task."""
    others = (t for t in process.threads.values() if t.frames and t is not process.main)
    scores = {thread: _suspicion(thread, view.thread_wait(process, thread)) for thread in others}
    highest = max(scores.values(), default=_Suspicion.NONE)
    return [thread for thread, score in scores.items() if score and score == highest]


def is_quietly_stuck(view: JobView, process: ProcessHistory) -> bool:
    """It is stopped, or looks idle while a thread beside its main one has yet to finish a task."""
    if not process.alive:
        return False
    is_stopped = view.kind(process) is Kind.STOPPED
    return is_stopped or (view.is_idle(process) and bool(suspects(view, process)))


def is_stuck_in_a_callback(view: JobView, process: ProcessHistory) -> bool:
    """Whether any thread, the main one included, waits in code of the user's that a library ran."""
    waits = ((thread, view.thread_wait(process, thread)) for thread in process.threads.values())
    return any(wait and _suspicion(t, wait) is _Suspicion.CALLED_BACK for t, wait in waits)


def is_a_librarys_own_wait(thread: ThreadHistory, wait: Wait) -> bool:
    """Where the user's code itself waits, it shows who is meant to end that."""
    calls = itertools.takewhile(lambda frame: not frame.user, thread.frames)
    is_inside = any(not is_part_of_a_primitive(frame.file) for frame in calls)
    names_its_object = wait.kind in _FOR_OUTSIDERS or (wait.kind is Kind.POLL and wait.subject)
    return is_inside and not (names_its_object or wait.form is Form.LIVELOCK)
