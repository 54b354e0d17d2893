"""What one thread waits in, from its stack, its system call and what it polls."""

import itertools
import math
import re
from dataclasses import dataclass, replace

from hangwatch.durations import format_duration
from hangwatch.judge import catalogue
from hangwatch.judge.catalogue import COMMUNICATION, Kind, Row
from hangwatch.judge.progress.activity import waits_for_storage
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.linux.model import Blocked
from hangwatch.observe.model import Probe

# A timeout this short is one turn of a loop, whose own deadline cannot be read.
POLLING_SECONDS = 1.0
_LOCK_NAME = re.compile(r"(?i)(?<![bc])lock(?!ed)|\.lck$|\.pid$")
_NOT_POLLED = re.compile(r"^/(?:etc|proc|sys|lib|usr/share)/|/lib/python|\.pyc?$")
_TERMINAL = re.compile(r"/dev/(?:tty|pts/|console)")
_LOCK_SOURCE = re.compile(r"^with [\w.\[\], ]+:|\.acquire\(")
_RUNTIME = re.compile(r"/(?:libc[.-]|libpthread|ld-musl|libpython|python[\d.]*$)|\.[ch]$")
_QUEUE_SOURCE = re.compile(r"\.get\(")
_WHOLE_ROLES = (Kind.POOL, Kind.LAUNCHER, Kind.WORKERS, Kind.IDLE, Kind.INPUT)
_SLEEP_KINDS = (Kind.SLEEP, Kind.EVENT, Kind.EVENT_LOOP, Kind.LAUNCHER)


@dataclass(frozen=True)
class Wait:
    """`deadline` is when it gives up by itself, on the job's clock: inf for never, None if unknown.

    `operation` is what ranks must agree on, and `peer` the rank named in a send or recv.
    `one_sleep` is the length of a single timed sleep.
    """

    kind: Kind
    what: str
    row: str | None = None
    restless: bool = False
    deadline: float | None = None
    operation: str | None = None
    peer: int | None = None
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    path: str | None = None
    child: int | None = None
    one_sleep: float | None = None


def is_on_terminal(wait: Wait) -> bool:
    return any(map(_TERMINAL.match, wait.reads))


def _deadline(thread: ThreadHistory, now: float) -> float | None:
    blocked = thread.sample.blocked
    if blocked is None or not blocked.timeout_known:
        return None
    if blocked.timeout is None:
        return math.inf
    start = max(thread.woke_at, thread.first_seen)
    ends = now + blocked.timeout if blocked.absolute else start + blocked.timeout
    return ends if ends - start > POLLING_SECONDS else None


def _communication_deadline(
    process: ProcessHistory, thread: ThreadHistory, row: Row, now: float
) -> float | None:
    if row.restless:
        # A rendezvous has its timeout only in a local.
        timeout = thread.stack.timeout if thread.stack else None
        since = thread.line.since if thread.line else now
        return None if timeout is None else since + timeout
    own = _deadline(thread, now)
    if own != math.inf or row.kind is not Kind.COLLECTIVE:
        return own
    # The caller of a collective waits without a limit for a thread that has one.
    runners = (t for t in process.threads.values() if catalogue.COLLECTIVE_THREADS.match(t.name))
    limits = [limit for t in runners if (limit := _deadline(t, now)) not in (None, math.inf)]
    return min(filter(None, limits), default=None)


def _peer(thread: ThreadHistory) -> int | None:
    numbers = thread.stack.numbers if thread.stack else ()
    return next((n.value for n in numbers if n.name in ("src", "dst") and not n.user), None)


def _communication(process: ProcessHistory, thread: ThreadHistory, now: float) -> Wait | None:
    python = thread.python_match
    python = python if python and python[0].kind in COMMUNICATION else None
    if not (match := thread.native_match or python):
        return None
    row, what = match
    name = row.name
    operation = None if name == "work" else what
    if python and python is not match:
        # The native frame says what kind of wait it is, and the Python frame in which call.
        operation = python[1]
        if name in ("work", "store") or row.kind is Kind.TRANSFER:
            what = operation
        elif python[0].name != "rendezvous":
            what = f"{operation}, in {what}"
        if row.kind is Kind.STORE and name != "nccl-id":
            name = python[0].name
    return Wait(
        row.kind,
        what,
        name,
        restless=row.restless,
        deadline=_communication_deadline(process, thread, row, now),
        operation=operation,
        peer=_peer(thread) if row.kind is Kind.TRANSFER else None,
    )


def polled_probes(thread: ThreadHistory) -> list[Probe]:
    probes = thread.traces[-1].probes if thread.traces else ()
    return [probe for probe in probes if not _NOT_POLLED.search(probe.target)]


def _lock_file(process: ProcessHistory, probes: list[Probe], row: str | None) -> str | None:
    taken = {probe.target for probe in probes if probe.kind == "lock"}
    found = filter(None, (process.resources.get(probe.target) for probe in probes))
    existing = [file.name for file in found if file.age is not None and file.name not in taken]
    named = [path for path in existing if _LOCK_NAME.search(path.rpartition("/")[2])]
    return next(iter(named or (existing if row in ("build-lock", "filelock") else ())), None)


def _polling(process: ProcessHistory, thread: ThreadHistory, loop: Wait) -> Wait:
    """What a loop waits for, going by its trace."""
    if not (probes := polled_probes(thread)):
        return loop
    if path := next((p.target for p in probes if p.kind == "lock" and not p.succeeded), None):
        return replace(loop, kind=Kind.FILE_LOCK, what=f"a polled lock on {path}", path=path)
    if path := _lock_file(process, probes, loop.row):
        return replace(loop, kind=Kind.LOCK_FILE, what=f"a loop on the lock file {path}", path=path)
    probe = min(probes, key=lambda probe: (probe.kind == "child", probe.kind != "address"))
    if probe.kind == "child":
        child = int(probe.target) if len(probes) == 1 and int(probe.target) > 0 else None
        return replace(loop, kind=Kind.CHILD, what="a loop that polls a child", child=child)
    failure = " (no answer)" if probe.kind == "address" else " (not there)"
    what = f"a loop that polls {probe.target}{'' if probe.succeeded else failure}"
    loop = replace(loop, kind=Kind.POLL, what=what)
    return (
        replace(loop, reads=(probe.target,))
        if probe.kind == "address"
        else replace(loop, path=probe.target)
    )


def _transfer(blocked: Blocked, base: Wait, stdin: str | None) -> Wait | None:
    names = (*blocked.reads, *blocked.writes)
    # A child's pipe counts for more than a terminal or an input that is polled beside it.
    others = [name for name in names if name != stdin and name.startswith(("pipe:", "socket:"))]
    if not others and any(name == stdin or _TERMINAL.match(name) for name in blocked.reads):
        return replace(base, kind=Kind.INPUT, what="a read of standard input")
    if any(name.startswith("pipe:") for name in others):
        what = "a read from a pipe" if blocked.reads else "a write to a full pipe"
        return replace(base, kind=Kind.PIPE, what=what)
    if others:
        action = {"accept": "accept", "connect": "connect"}.get(blocked.call)
        what = f"a socket {action or ('read' if blocked.reads else 'write')}"
        return replace(base, kind=Kind.SOCKET, what=what)
    if blocked.call in ("read", "write") and names and names[0].startswith("/"):
        return replace(base, kind=Kind.PIPE, what=f"a {blocked.call} of {names[0]}")
    return None


def _from_system_call(
    thread: ThreadHistory, blocked: Blocked, base: Wait, stdin: str | None
) -> Wait:
    if transfer := _transfer(blocked, base, stdin):
        return transfer
    match blocked.call:
        case "wait":
            return replace(base, kind=Kind.CHILD, what="a wait for a child", child=blocked.child)
        case "flock":
            return replace(base, kind=Kind.FILE_LOCK, what=f"a lock on {blocked.path or 'a file'}")
        case "futex" if blocked.futex == "shared" and thread.stack:
            return replace(base, kind=Kind.SHARED_LOCK, what="a lock shared between processes")
        case "futex" if blocked.futex == "mutex":
            return replace(base, kind=Kind.LOCK, what="a native mutex")
        case "futex" if _QUEUE_SOURCE.search(_source(thread)):
            return replace(base, kind=Kind.QUEUE, what="a queue")
        case "futex" if _is_python_lock(thread):
            return replace(base, kind=Kind.LOCK, what="a lock")
        case "futex":
            return replace(base, what="a futex")
        case "sleep" if base.deadline is None:
            return replace(base, kind=Kind.POLL, what="a polling loop")
        case "sleep":
            return replace(base, kind=Kind.SLEEP, what="a sleep")
        case "pause":
            return replace(base, kind=Kind.SLEEP, what="a wait for a signal")
        case "open":
            return replace(base, what=f"an open of {blocked.path}")
        case "file":
            return replace(
                base, kind=Kind.KERNEL, what=f"an operation on {blocked.path or 'a file'}"
            )
    return base


def _source(thread: ThreadHistory) -> str:
    return (thread.frames[0].source if thread.frames else None) or ""


def _is_python_lock(thread: ThreadHistory) -> bool:
    """An extension's condition variable is a futex too, and may well be waiting for a server."""
    if thread.native is None:
        return bool(_LOCK_SOURCE.search(_source(thread)))
    top = itertools.takewhile(lambda frame: frame.native, thread.native.frames)
    return all(_RUNTIME.search(frame.file) and "cond" not in frame.function for frame in top)


def _with_row(row: Row, what: str, plain: Wait) -> Wait:
    named = replace(plain, kind=row.kind, what=what, row=row.name, restless=row.restless)
    if row.name == "pdb" and plain.kind is not Kind.SOCKET:
        return replace(named, kind=Kind.INPUT)
    # The system call is the better witness where the row's function only led to it.
    is_more_exact = plain.kind in (Kind.FILE_LOCK, Kind.INPUT) and row.kind not in _WHOLE_ROLES
    return plain if is_more_exact else named


def _with_length(thread: ThreadHistory, wait: Wait) -> Wait:
    if wait.kind not in _SLEEP_KINDS or wait.deadline is None or wait.deadline == math.inf:
        return wait
    length = wait.deadline - max(thread.woke_at, thread.first_seen)
    what = f"a sleep of {format_duration(length)}" if wait.what == "a sleep" else wait.what
    return replace(wait, what=what, one_sleep=length)


def wait_of(
    process: ProcessHistory, thread: ThreadHistory, stdin: str | None, now: float
) -> Wait | None:
    """None for a thread that runs and is in no known wait."""
    sample, blocked = thread.sample, thread.sample.blocked
    if process.is_private:
        return Wait(Kind.UNKNOWN, "something that may not be shown")
    if sample.state in "Tt":
        if sample.state == "t" or process.sample.traced:
            return Wait(Kind.DEBUGGER, "a debugger", row="ptrace")
        return Wait(Kind.STOPPED, "a stop signal", deadline=math.inf)
    if communication := _communication(process, thread, now):
        return communication
    match, has_probes = thread.python_match, bool(thread.traces and thread.traces[-1].probes)
    wait = Wait(Kind.UNKNOWN, "a system call", deadline=_deadline(thread, now))
    # On a slow file system, a polling loop is often caught in the middle of a try.
    is_trying = has_probes and thread.woke_at == now and waits_for_storage(sample)
    if is_trying:
        wait, blocked = replace(wait, deadline=None), None
    if blocked:
        wait = replace(wait, reads=blocked.reads, writes=blocked.writes, path=blocked.path)
        wait = _from_system_call(thread, blocked, wait, stdin)
    elif has_probes:
        wait = replace(wait, kind=Kind.POLL, what="a polling loop")
    elif not match:
        return None
    is_polling = wait.kind in (Kind.POLL, Kind.SLEEP) or blocked is None
    if match:
        wait = _with_row(*match, wait)
    if sample.state == "D" and wait.kind is not Kind.CHILD and not is_trying:
        place = f"for {blocked.target}" if blocked and blocked.target else "in the kernel"
        return replace(wait, kind=Kind.KERNEL, what=f"an uninterruptible wait {place}")
    if (is_polling and wait.kind in (Kind.POLL, Kind.SLEEP, Kind.LOCK_FILE)) or wait.row == "event":
        wait = _polling(process, thread, wait)
    return _with_length(thread, wait)


def could_be_native_wait(process: ProcessHistory, thread: ThreadHistory) -> bool:
    """Whether only a native stack can tell what the thread is in."""
    libraries, blocked = process.sample.libraries, thread.sample.blocked
    if thread.stack is None or thread.native is not None:
        return False
    if thread.python_match:
        return "gpu" in libraries and thread.python_match[0].kind in COMMUNICATION
    if blocked and blocked.call == "futex":
        return bool(libraries) or not _LOCK_SOURCE.search(_source(thread))
    if blocked and blocked.call == "sleep":
        # Python's own sleep ends at a fixed time; FileStore and a retried connection nap.
        return bool(libraries) and not blocked.absolute and "sleep(" not in _source(thread)
    return bool(libraries) and (blocked is None or blocked.call not in ("wait", "pause", "write"))
