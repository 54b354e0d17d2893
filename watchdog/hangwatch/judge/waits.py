"""What one thread waits in, from its stack, its system call and what it polls."""

import itertools
import math
import re
from dataclasses import dataclass, replace

from hangwatch.durations import format_duration
from hangwatch.judge import catalogue
from hangwatch.judge.catalogue import COMMUNICATION, Kind, Row
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.observe.model import Blocked, Probe, Resource

# A timeout this short is one turn of a loop, whose own deadline cannot be read.
POLLING_SECONDS = 1.0
_LOCK_NAME = re.compile(r"(?i)(?<![bc])lock(?!ed)[^/]*$|\.lck$|\.pid$")
_NOT_POLLED = re.compile(r"^/(?:etc|proc|sys|usr|lib)/|\.pyc?$|/(?:site|dist)-packages(?:/|$)")
_TERMINAL = re.compile(r"/dev/(?:tty|pts/|console)")
_LOCK_SOURCE = re.compile(r"^with [\w.\[\], ]+:|\.acquire\(")
_RUNTIME = re.compile(r"/(?:libc[.-]|libpthread|ld-musl|libpython|python[\d.]*$)|\.[ch]$")
_QUEUE_SOURCE = re.compile(r"\.get\(")
_SLEEP_KINDS = (Kind.SLEEP, Kind.EVENT, Kind.EVENT_LOOP)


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
    operation = python[1] if python else None if row.name == "work" else what
    if python and (row.name == "work" or row.kind is Kind.TRANSFER or row.name in ("store",)):
        what = python[1]
    elif python and python is not match and python[0].name != "rendezvous":
        what = f"{python[1]}, in {what}"
    return Wait(
        row.kind,
        what,
        row.name
        if not python or row.kind is not Kind.STORE or row.name == "nccl-id"
        else python[0].name,
        restless=row.restless,
        deadline=_communication_deadline(process, thread, row, now),
        operation=operation,
        peer=_peer(thread) if row.kind is Kind.TRANSFER else None,
    )


def polled_probes(thread: ThreadHistory) -> list[Probe]:
    probes = thread.traces[-1].probes if thread.traces else ()
    return [probe for probe in probes if not _NOT_POLLED.search(probe.target)]


def _polling(process: ProcessHistory, thread: ThreadHistory, fallback: Wait) -> Wait:
    probes = polled_probes(thread)
    found: list[tuple[Probe, Resource]] = [
        (probe, process.resources[probe.target])
        for probe in probes
        if probe.target in process.resources
    ]
    for probe, _ in found:
        if probe.kind == "lock" and not probe.succeeded:
            return replace(
                fallback,
                kind=Kind.FILE_LOCK,
                what=f"a polled lock on {probe.target}",
                path=probe.target,
            )
    if children := [int(probe.target) for probe in probes if probe.kind == "child"]:
        child = children[0] if len(children) == 1 and children[0] > 0 else None
        return replace(fallback, kind=Kind.CHILD, what="a loop that polls a child", child=child)
    is_lock_library = fallback.row in ("build-lock", "filelock")
    existing = [probe for probe, resource in found if resource.age is not None]
    taken = {probe.target for probe in probes if probe.kind == "lock"}
    named = [p for p in existing if _LOCK_NAME.search(p.target) and p.target not in taken]
    if locks := named or (existing if is_lock_library else []):
        path = locks[0].target
        return replace(
            fallback, kind=Kind.LOCK_FILE, what=f"a loop on the lock file {path}", path=path
        )
    for probe in probes:
        if probe.kind == "address":
            state = "" if probe.succeeded else " (no answer)"
            return replace(
                fallback, what=f"a loop that polls {probe.target}{state}", reads=(probe.target,)
            )
    for probe in probes:
        state = "" if probe.succeeded else " (not there)"
        return replace(fallback, what=f"a loop that polls {probe.target}{state}", path=probe.target)
    return fallback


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


def _from_system_call(thread: ThreadHistory, base: Wait, stdin: str | None, now: float) -> Wait:
    blocked = thread.sample.blocked
    assert blocked is not None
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
    if row.kind is Kind.DEBUGGER and row.name == "pdb":
        is_socket = plain.kind is Kind.SOCKET
        return named if is_socket else replace(named, kind=Kind.INPUT)
    if row.kind in (Kind.POOL, Kind.LAUNCHER, Kind.WORKERS, Kind.IDLE):
        return named
    # The system call is the better witness where the row's function only led to it.
    if plain.kind in (Kind.FILE_LOCK, Kind.INPUT) and row.kind is not Kind.INPUT:
        return plain
    return named


def _sleep_length(thread: ThreadHistory, wait: Wait) -> float | None:
    if wait.kind not in _SLEEP_KINDS or wait.deadline in (None, math.inf):
        return None
    assert wait.deadline is not None
    return wait.deadline - max(thread.woke_at, thread.first_seen)


def wait_of(
    process: ProcessHistory, thread: ThreadHistory, stdin: str | None, now: float
) -> Wait | None:
    """None for a thread that runs and is in no known wait."""
    sample, blocked = thread.sample, thread.sample.blocked
    if sample.state in "Tt":
        if sample.state == "t" or process.sample.traced:
            return Wait(Kind.DEBUGGER, "a debugger", row="ptrace")
        return Wait(Kind.STOPPED, "a stop signal", deadline=math.inf)
    if communication := _communication(process, thread, now):
        return communication
    match = thread.python_match
    wait = Wait(Kind.UNKNOWN, "a system call", deadline=_deadline(thread, now))
    if blocked:
        wait = replace(wait, reads=blocked.reads, writes=blocked.writes, path=blocked.path)
        wait = _from_system_call(thread, wait, stdin, now)
    elif thread.traces and thread.traces[-1].probes:
        wait = replace(wait, kind=Kind.POLL, what="a polling loop")
    elif not match:
        return None
    is_polling = wait.kind in (Kind.POLL, Kind.SLEEP) or blocked is None
    if match:
        wait = _with_row(*match, wait)
    if sample.state == "D" and wait.kind is not Kind.CHILD:
        return replace(wait, kind=Kind.KERNEL, what="an uninterruptible wait in the kernel")
    if is_polling and wait.kind in (Kind.POLL, Kind.SLEEP, Kind.LOCK_FILE):
        wait = _polling(process, thread, wait)
    if wait.kind is Kind.SLEEP and (length := _sleep_length(thread, wait)):
        return replace(
            wait,
            what=f"a sleep of {format_duration(length)}" if wait.what == "a sleep" else wait.what,
            one_sleep=length,
        )
    return replace(wait, one_sleep=_sleep_length(thread, wait))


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
