"""What one thread waits in, from its stack, its system call and what it polls."""

import itertools
import math
import re
from dataclasses import replace

from hangwatch.judge.progress.activity import CPU, relayed_pipes, waits_for_storage
from hangwatch.judge.records import LONGEST_TURN, NEVER, ProcessHistory, ThreadHistory
from hangwatch.judge.waits.communication import communication_wait
from hangwatch.judge.waits.descriptors import TERMINAL, descriptor_wait
from hangwatch.judge.waits.model import Form, Wait
from hangwatch.judge.waits.polling import polled_wait
from hangwatch.judge.waits.timeouts import own_deadline
from hangwatch.libraries.effects import LOCK_CALLS, QUEUE_CALLS, SLEEP_CALLS
from hangwatch.libraries.matching import WaitMatch, match_polled
from hangwatch.libraries.programs import Primitive, primitive_in
from hangwatch.libraries.rules import COMMUNICATION, Kind, Trait
from hangwatch.linux.model import Blocked

_RUNTIME = re.compile(r"/(?:libc[.-]|libpthread|ld-musl|libpython|python[\d.]*$)|\.[ch]$")
# These describe what a whole process is doing, whichever call it is caught in.
_WHOLE_ROLES = (Kind.POOL, Kind.LAUNCHER, Kind.WORKERS, Kind.IDLE, Kind.INPUT)
_SLEEP_KINDS = (Kind.SLEEP, Kind.EVENT, Kind.EVENT_LOOP, Kind.LAUNCHER)


def is_on_terminal(wait: Wait) -> bool:
    return any(map(TERMINAL.match, wait.reads))


def _on_a_primitive(process: ProcessHistory, thread: ThreadHistory, base: Wait) -> Wait | None:
    """For a futex in a program that is not Python."""
    blocked, is_current = thread.sample.blocked, thread.woke_at <= process.native_at
    if process.sample.python or blocked is None or blocked.call != "futex":
        return None
    frames = thread.native.frames if thread.native and is_current else ()
    called = itertools.takewhile(lambda frame: not frame.user, frames)
    primitive = primitive_in(frame.function for frame in called)
    is_a_thread = any(each.sample.inner_tid == blocked.owner for each in process.threads.values())
    if blocked.owner and (is_a_thread or blocked.futex == "mutex"):
        primitive = None if blocked.futex == "mutex" else Primitive.JOIN
    if primitive is None:
        return None
    is_a_lock = primitive in (Primitive.MUTEX, Primitive.READ_WRITE_LOCK)
    kind = Kind.LOCK if is_a_lock and blocked.futex != "shared" else Kind.UNKNOWN
    return replace(base, kind=kind, form=Form.PRIMITIVE, primitive=primitive)


def _from_system_call(thread: ThreadHistory, blocked: Blocked, base: Wait) -> Wait:
    match blocked.call:
        case "wait":
            return replace(base, kind=Kind.CHILD, form=Form.CHILD_EXIT, child=blocked.child)
        case "flock":
            return replace(base, kind=Kind.FILE_LOCK, form=Form.FILE_LOCK, subject=blocked.path)
        case "futex" if blocked.futex == "shared" and thread.stack:
            return replace(base, kind=Kind.SHARED_LOCK, form=Form.SHARED_LOCK)
        case "futex" if blocked.futex == "mutex":
            return replace(base, kind=Kind.LOCK, form=Form.MUTEX)
        case "futex" if _calls(thread, QUEUE_CALLS):
            return replace(base, kind=Kind.QUEUE, form=Form.QUEUE)
        case "futex" if _is_python_lock(thread):
            return replace(base, kind=Kind.LOCK, form=Form.LOCK)
        case "futex":
            return replace(base, form=Form.FUTEX)
        case "sleep" if base.deadline is None:
            return replace(base, kind=Kind.POLL, form=Form.POLLS)
        case "sleep":
            return replace(base, kind=Kind.SLEEP, form=Form.SLEEP)
        case "pause":
            return replace(base, kind=Kind.SLEEP, form=Form.SIGNAL)
        case "open":
            return replace(base, form=Form.FILE_OPEN, subject=blocked.path)
        case "file":
            return replace(base, kind=Kind.KERNEL, form=Form.FILE_OPERATION, subject=blocked.path)
    return base


def _calls(thread: ThreadHistory, functions: frozenset[str]) -> bool:
    return thread.stack is not None and not functions.isdisjoint(thread.stack.seen.calls)


def _is_python_lock(thread: ThreadHistory) -> bool:
    """Whether a futex is a Python lock. An extension's may be a wait for a server."""
    if thread.native is None or thread.stack is None:
        return _calls(thread, LOCK_CALLS)
    top = itertools.takewhile(lambda frame: frame.native, thread.native.frames)
    return all(_RUNTIME.search(frame.file) and "cond" not in frame.function for frame in top)


def _with_match(match: WaitMatch, plain: Wait) -> Wait:
    rule = match.rule
    named = replace(
        plain,
        kind=rule.kind,
        form=Form.LIBRARY_CALL,
        calls=(match.call,),
        rule=rule,
        traits=rule.traits,
    )
    if Trait.PROMPTS in rule.traits and plain.kind is not Kind.SOCKET:
        return replace(named, kind=Kind.INPUT)
    # The system call says more where the rule's function has only led to it.
    is_more_exact = plain.kind in (Kind.FILE_LOCK, Kind.INPUT) and rule.kind not in _WHOLE_ROLES
    is_more_exact |= (plain.kind, rule.kind) == (Kind.CHILD, Kind.POOL)  # It ends its workers.
    return plain if is_more_exact else named


def _with_length(thread: ThreadHistory, wait: Wait) -> Wait:
    if wait.kind not in _SLEEP_KINDS or wait.deadline is None or wait.deadline == math.inf:
        return wait
    return replace(wait, one_sleep=wait.deadline - max(thread.woke_at, thread.first_seen))


def _is_between_naps(thread: ThreadHistory, now: float) -> bool:
    """On a busy machine a loop that sleeps or yields is often caught waiting for a core."""
    if thread.spin and thread.spin.is_confirmed:
        return thread.spin.polls
    naps_here = thread.line is not None and thread.rested_at >= thread.line.since
    nap = thread.rested_in if naps_here and not thread.is_busy(now) else None
    return nap is not None and nap.call == "sleep"


def wait_of(
    process: ProcessHistory, thread: ThreadHistory, stdin: str | None, now: float
) -> Wait | None:
    """None for a thread that runs and is in no known wait."""
    sample, blocked = thread.sample, thread.sample.blocked
    if process.is_private:
        return Wait(Kind.UNKNOWN, Form.HIDDEN)
    if sample.state in "Tt":
        if sample.state == "t" or process.sample.traced:
            return Wait(Kind.DEBUGGER, Form.TRACED)
        return Wait(Kind.STOPPED, Form.STOP_SIGNAL, deadline=math.inf)
    is_asleep = blocked is not None and blocked.call == "futex" and not thread.python_match
    if is_asleep and thread is process.main and thread.frames and process.in_backward:
        return Wait(Kind.JOIN, Form.BACKWARD, deadline=math.inf)
    if communication := communication_wait(process, thread, now):
        return communication
    # One that stays blocked in its loop's body has stopped polling.
    is_turning = blocked is None or now - thread.woke_at < LONGEST_TURN
    if is_turning and thread.stack and (polled := match_polled(thread.stack.asks)):
        rule, calls = polled.rule, (polled.call,)
        traits = rule.traits | Trait.POLLED
        return Wait(rule.kind, calls=calls, rule=rule, traits=traits, operation=polled.call)
    # A loop that spins is caught on the GIL, or in one of its calls, only by chance.
    spin = thread.spin if thread.spin and thread.spin.is_confirmed and thread.is_busy(now) else None
    if spin and not spin.polls:
        return Wait(Kind.UNKNOWN, Form.LIVELOCK)
    if spin:
        blocked = None
    elif blocked is None and thread.line and thread.rested_at >= thread.line.since:
        # The reader of a busy pipe is often caught between two reads.
        blocked = thread.rested_in if relayed_pipes(thread.rested_in) else None
    match, has_probes = thread.python_match, bool(thread.traces and thread.traces[-1].probes)
    if match and match.rule.kind in COMMUNICATION:
        match = None  # Its samples have shown it at work.
    if match and match.rule.kind is Kind.SHARED_LOCK and blocked and blocked.futex == "private":
        match = None  # A queue between processes also has locks for one process's threads.
    wait = Wait(Kind.UNKNOWN, Form.SYSTEM_CALL, deadline=own_deadline(thread, now))
    # On a slow file system, a polling loop is often caught in the middle of a try.
    is_trying = has_probes and thread.woke_at == now and waits_for_storage(sample)
    if is_trying:
        wait, blocked = replace(wait, deadline=None), None
    if blocked:
        wait = replace(wait, reads=blocked.reads, writes=blocked.writes, path=blocked.path)
        wait = (
            descriptor_wait(process, thread, blocked, wait, stdin)
            or _on_a_primitive(process, thread, wait)
            or _from_system_call(thread, blocked, wait)
        )
    elif has_probes or spin or _is_between_naps(thread, now):
        wait = replace(wait, kind=Kind.POLL, form=Form.SPINS if spin else Form.POLLS)
    elif not match:
        return None
    is_polling = wait.kind in (Kind.POLL, Kind.SLEEP) or blocked is None
    if match:
        wait = _with_match(match, wait)
    if sample.state == "D" and wait.kind is not Kind.CHILD and not is_trying:
        target = blocked.target if blocked else None
        return replace(wait, kind=Kind.KERNEL, form=Form.UNINTERRUPTIBLE, subject=target)
    is_loop = is_polling and wait.kind in (Kind.POLL, Kind.SLEEP, Kind.LOCK_FILE)
    if is_loop or Trait.MAY_POLL in wait.traits:
        wait = polled_wait(process, thread, wait)
    return _with_length(thread, wait)


def may_be_sampled(process: ProcessHistory, thread: ThreadHistory) -> bool:
    """Whether its samples would say more than its Python state and its system call do."""
    if thread.spin or thread.housekeeping or process.is_private:
        return False
    is_unread = not thread.frames and (thread is process.main or thread in process.in_backward)
    return is_unread or any(thread.last.get(kind, NEVER) > thread.still_since for kind in CPU)


def could_be_native_wait(process: ProcessHistory, thread: ThreadHistory) -> bool:
    """Whether only a native stack can tell what the thread is in."""
    libraries, blocked = process.sample.libraries, thread.sample.blocked
    if thread.stack is None or thread.native is not None or thread.spin:
        return False
    if thread.sampled and thread.sampled.frames:
        return False
    if thread.python_match:
        return "gpu" in libraries and thread.python_match.rule.kind in COMMUNICATION
    if blocked and blocked.call == "futex":
        return bool(libraries) or not _calls(thread, LOCK_CALLS | QUEUE_CALLS)
    if blocked and blocked.call == "sleep":
        # Python's own sleep ends at a fixed time; FileStore and a retried connection nap.
        return bool(libraries) and not blocked.absolute and not _calls(thread, SLEEP_CALLS)
    return bool(libraries) and (blocked is None or blocked.call not in ("wait", "pause", "write"))
