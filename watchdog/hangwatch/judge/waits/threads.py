"""Waits between the threads of one process."""

import math

from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits.holders import holding_threads, ties_of
from hangwatch.judge.waits.model import Form
from hangwatch.libraries.matching import roles_of_call
from hangwatch.libraries.programs import Primitive
from hangwatch.libraries.rules import CodeRole, Kind, Trait

_IN_PROCESS = (Kind.LOCK, Kind.JOIN, Kind.FUTURE, Kind.QUEUE, Kind.EVENT, Kind.EXIT, Kind.IDLE)
_AMONG_THREADS = (Kind.FUTURE, Kind.POOL, Kind.EVENT_LOOP, Kind.JOIN)


def _having(role: CodeRole, threads: list[ThreadHistory]) -> list[ThreadHistory]:
    return [thread for thread in threads if role in thread.roles]


def _kind(view: JobView, process: ProcessHistory, thread: ThreadHistory) -> Kind | None:
    return wait.kind if (wait := view.thread_wait(process, thread)) else None


def _has_run_dry(consumer: ThreadHistory, joiner: ThreadHistory) -> bool:
    """Whether it waits for the next item of the queue that `joiner` waits to see finished."""
    own, other = ties_of(consumer).awaits, ties_of(joiner).awaits
    return bool(own and other and own.id == other.id and (own.kind, other.kind) == ("get", "join"))


def awaited(view: JobView, process: ProcessHistory, thread: ThreadHistory) -> list[ThreadHistory]:
    """The threads that `thread` is known to wait for."""
    wait = view.thread_wait(process, thread)
    if not (wait and wait.is_between_ranks) and (holders := holding_threads(process, thread)):
        return holders
    if wait and wait.primitive is Primitive.JOIN:  # Rust's scope does not say for whom it waits.
        return [t for t in process.threads.values() if _kind(view, process, t) is Kind.LOCK]
    if wait is None or thread.stack is None:
        return []
    if wait.form is Form.BACKWARD:
        return process.in_backward
    if joined := process.threads.get(thread.stack.seen.joins or 0):
        return [joined]
    role, awaits_non_daemons = (
        wait.rule and wait.rule.awaits,
        Trait.AWAITS_NON_DAEMONS in wait.traits,
    )
    others = [t for t in view.helpers(process) if t is not thread]
    if not (wait.kind in _AMONG_THREADS or role or awaits_non_daemons):
        # Nothing says who will end such a wait, but a thread that is stuck on a GPU cannot.
        is_vague = process.may_spin and wait.kind in (Kind.EVENT, Kind.QUEUE, Kind.LOCK)
        return [t for t in others if is_vague and _kind(view, process, t) is Kind.DEVICE]
    busy = [t for t in others if _kind(view, process, t) is not Kind.IDLE]
    busy = [t for t in busy if not _has_run_dry(t, thread)]
    executors = _having(CodeRole.EXECUTOR_THREAD, busy)
    if role:
        return _having(role, busy)
    if awaits_non_daemons:
        return [t for t in busy if not (t.stack and t.stack.seen.daemon)]
    if wait.kind is Kind.FUTURE:
        return executors or _having(CodeRole.POOL_MANAGER, busy) or busy
    if wait.kind is Kind.POOL:
        return [t for t in _having(CodeRole.POOL_THREAD, busy) if t.user_frame]
    return executors if wait.kind is Kind.EVENT_LOOP else busy


def _closure(
    view: JobView, process: ProcessHistory, start: list[ThreadHistory]
) -> list[ThreadHistory]:
    found = list(start)
    seen = {thread.sample.tid for thread in found}
    for thread in found:
        for other in awaited(view, process, thread):
            if other.sample.tid not in seen:
                seen.add(other.sample.tid)
                found.append(other)
    return found


def has_finished_its_tests(view: JobView, process: ProcessHistory) -> bool:
    """A thread that they have left behind then has no work to do."""
    return process.pid in view.pytest_roles and view.kind(process) is Kind.EXIT


def working_threads(view: JobView, process: ProcessHistory) -> list[ThreadHistory]:
    """The main thread and all that it waits for."""
    main = process.main
    if main is None:
        return []
    if main.stack is None:
        is_opaque = not process.sample.python or process.stack_error is not None
        return [t for t in process.threads.values() if not t.housekeeping] if is_opaque else [main]
    if has_finished_its_tests(view, process):
        return [main]
    unknown = (thread for thread in process.threads.values() if thread.is_cut)
    return _closure(view, process, [main, *unknown])


def deciding_threads(
    view: JobView, process: ProcessHistory, first: ThreadHistory | None = None
) -> list[ThreadHistory]:
    """Where the waiting of `first`, or else of the main thread, ends inside the process; all of
    them, in a cycle."""
    first = first or process.main
    chain = _closure(view, process, [first] if first else [])
    return [thread for thread in chain if not awaited(view, process, thread)] or chain[::-1]


def waits_for_a_holder(view: JobView, process: ProcessHistory) -> bool:
    """Whether the main thread's waiting goes through a lock."""
    chain = _closure(view, process, [process.main] if process.main else [])
    return any(_kind(view, process, thread) is Kind.LOCK for thread in chain)


def no_thread_is_left(view: JobView, process: ProcessHistory) -> bool:
    """Whether every thread waits, without a limit, for something that only another could do."""
    for thread in process.threads.values():
        blocked, wait = thread.sample.blocked, view.thread_wait(process, thread)
        if thread.housekeeping:
            continue
        if blocked is None or wait is None or blocked.call != "futex" or wait.deadline != math.inf:
            return False
        if thread.stack and wait.kind not in _IN_PROCESS:
            return False
    return True


def is_exiting(view: JobView, process: ProcessHistory) -> bool:
    """Whether it is in interpreter exit, or in an exit handler, which has no module below it."""
    frames = process.main.frames if process.main else ()
    if view.kind(process) is Kind.EXIT:
        return True
    if not frames or process.sample.forked:
        return False
    first = frames[-1]
    is_known = CodeRole.EXITS in roles_of_call(first.file, first.function)
    return is_known or (first.user and first.function != "<module>")
