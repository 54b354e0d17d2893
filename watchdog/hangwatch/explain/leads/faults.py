"""What is wrong with a process that waits for no other, and what to do about it."""

import os
import re
from collections.abc import Callable

from hangwatch.durations import format_duration
from hangwatch.explain import phrases
from hangwatch.explain.advice import ADVICE
from hangwatch.explain.leads.polls import poll_fault
from hangwatch.explain.leads.producers import is_its_own_peer
from hangwatch.explain.leads.sites import (
    Fault,
    brief_path,
    death,
    is_in_a_connection,
    library_calls,
    line_of,
    looping_frame,
    waits_in,
)
from hangwatch.explain.leads.tasks import BOTH_READ
from hangwatch.judge.waits.holders import ties_of
from hangwatch.judge.waits.model import Form, Wait
from hangwatch.judge.waits.unit_graph import LocalWaiter, UnitGraph
from hangwatch.libraries.matching import bare_name
from hangwatch.libraries.primitives import is_part_of_a_primitive
from hangwatch.libraries.rules import Kind

_POLLED = {
    Form.POLLS_ABSENT: Fault(
        "polls for {}, which does not exist", "Check what should create it, and at which path"
    ),
    Form.POLLS_UNANSWERED: Fault(
        "keeps trying {}, where nothing answers", "Check that the server starts, on that address"
    ),
    Form.POLLS_PRESENT: Fault(
        "keeps polling {}, and never gets what ends the loop",
        "Check that the loop's test covers every state, a failed one too",
    ),
}
_ON_A_VALUE = Fault(
    "polls in a loop whose exit test never comes true",
    "Check what should change the tested value, and that the test covers a failed state too",
)
_READS = re.compile(r"\.(?:recv|read)\w*$")
_NO_END_MARKER = "Have the producer put an end marker for each reader, however it ends."
_LOST_TASK = (
    "Look in the task for sys.exit(), a crash or a lack of memory; ProcessPoolExecutor raises "
    "when a worker dies."
)
_OF_A_MANAGER = {
    "get": Fault("waits on a Manager's empty queue, which no process fills", _NO_END_MARKER),
    "put": Fault(
        "waits to put into a Manager's full queue, which no process reads",
        "Read the queue while the workers run, or give it no maxsize.",
    ),
    "acquire": Fault(
        "waits for a Manager's lock, which is never released",
        "Take it by `with` everywhere, so that no return or error skips the release.",
    ),
    "join": Fault(
        "waits in join() on a Manager's queue, for items that were never marked as done",
        "Call task_done() in a finally block after every get(), the end marker's too.",
    ),
}


def _is_alone(graph: UnitGraph, node: LocalWaiter) -> bool:
    """Whether no other thread is left, but those that wait for this one."""
    threads = (thread for thread in graph.view.helpers(node.process) if thread is not node.thread)
    return not any(threads) and not node.process.stack_error


def _is_in(node: LocalWaiter, function: str) -> bool:
    return any(bare_name(frame.function) == function for frame in library_calls(node.thread))


def _named(node: LocalWaiter) -> str:
    """What the source calls the queue or event, after a space."""
    awaited = ties_of(node.thread).awaits if node.thread else None
    return f" {phrases.quote(awaited.name)}" if awaited and awaited.name else ""


def _inside_a_library(node: LocalWaiter) -> Fault | None:
    """A library's own queue or event is not the user's to fill or set."""
    frames = node.thread.frames if node.thread else ()
    if _is_in(node, "shutdown") and any(bare_name(f.function) == "serve_forever" for f in frames):
        return Fault(
            "shuts the server down from the thread that runs serve_forever(), and waits for itself",
            "Call shutdown() from another thread.",
        )
    for frame in library_calls(node.thread)[-1:] if line_of(node) else ():
        if not is_part_of_a_primitive(frame.file):
            call = f"{frame.function}() of {os.path.basename(frame.file)}"
            return Fault(
                f"waits inside {call}, for work that no thread finishes",
                "Check that what this call waits for has been started and is still running.",
            )
    return None


def _polling(graph: UnitGraph, node: LocalWaiter, wait: Wait) -> Fault:
    stack = node.thread.stack if node.thread else None
    states = [level.state for level in stack.levels if level.user] if stack else []
    is_in_one_call = bool(states) and not (stack and stack.tasks)
    if is_in_one_call and all(state and not state.loops for state in states):
        polled = f", polling {brief_path(wait.subject)}" if wait.subject else ""
        return Fault(
            f"is in a call that keeps retrying{polled}",
            "Check what holds or should provide what it needs, and give the call a timeout.",
        )
    does, check = _POLLED.get(wait.form, _ON_A_VALUE)
    return Fault(does.format(brief_path(wait.subject)), f"{check}; and give the loop a deadline.")


def _queue(graph: UnitGraph, node: LocalWaiter, _: Wait) -> Fault:
    is_alone = _is_alone(graph, node)
    if _is_in(node, "put"):
        reads = "is left to read" if is_alone else "reads"
        return Fault(
            f"waits to put into a full queue{_named(node)} that no thread {reads}",
            "Start the consumer first, and keep it running; if it raised, see its traceback.",
        )
    fills = "is left to fill" if is_alone else "fills"
    return Fault(f"waits on an empty queue{_named(node)} that no thread {fills}", _NO_END_MARKER)


def _join(graph: UnitGraph, node: LocalWaiter, wait: Wait) -> Fault:
    frames = library_calls(node.thread)
    if not any(f.file.endswith("/queue.py") and bare_name(f.function) == "join" for f in frames):
        return _unknown(graph, node, wait)
    return Fault(
        "waits in Queue.join for items that were never marked as done",
        "Call task_done() in a finally block after every get(), and check that a consumer runs.",
    )


def _event(graph: UnitGraph, node: LocalWaiter, _: Wait) -> Fault:
    if _is_in(node, "_wait"):
        return Fault(
            "waits at a barrier that too few threads have reached",
            "Look for a thread that raised or returned before it, and abort() the barrier then; "
            "or correct its number of parties.",
        )
    awaited = ties_of(node.thread).awaits if node.thread else None
    if awaited and awaited.kind == "condition":
        return Fault(
            f"waits on a condition{_named(node)} that no thread notifies",
            "Call notify_all() wherever what it waits for changes, and use wait_for() with a test, "
            "since a notification that comes first is lost.",
        )
    who = "no thread is left to set" if _is_alone(graph, node) else "no thread sets"
    return Fault(
        f"waits on an event{_named(node) if awaited else ' or condition'} that {who}",
        "Set it on every path, in a `finally`, and add a timeout; its setter may have raised.",
    )


def _future(graph: UnitGraph, node: LocalWaiter, wait: Wait) -> Fault:
    if not _is_alone(graph, node):
        return _unknown(graph, node, wait)
    return Fault(
        "waits for a future that no thread is left to complete",
        "Keep the event loop or executor that is to run it going: it has stopped, or never began.",
    )


def _shared(graph: UnitGraph, node: LocalWaiter, wait: Wait) -> Fault:
    if _is_in(node, "join"):
        return Fault(
            "waits in a queue's join() for items that were never marked as done",
            "Call task_done() in a finally block after every get(), the end marker's too.",
        )
    if _is_in(node, "get"):
        return Fault("waits on an empty multiprocessing queue that nobody fills", _NO_END_MARKER)
    if _is_in(node, "put"):
        return Fault(
            "waits to put into a full multiprocessing queue that nobody reads",
            "Start the consumer before filling the queue, and keep it running to the end.",
        )
    history = graph.view.history
    parent = history.parent(node.process)
    has_family = history.children(node.process) or (parent and parent.sample.python)
    if wait.rule is None and not has_family and _is_alone(graph, node):
        return Fault(
            "waits on a multiprocessing lock, with no other process or thread that could hold it",
            "Release it before taking it again, or use an RLock.",
        )
    what = "event or barrier that no process sets" if wait.rule else "lock that no process releases"
    return Fault(
        f"waits on a multiprocessing {what}",
        "Check that the other process does its part on every path, and wait with a timeout.",
    )


def _pipe(graph: UnitGraph, node: LocalWaiter, wait: Wait) -> Fault:
    if wait.form in (Form.FILE_READ, Form.FILE_WRITE):
        return Fault(waits_in(node), "Check the process or the device at its other end.")
    what = "a multiprocessing queue or pipe" if is_in_a_connection(node.thread) else "a pipe"
    if wait.writes and not wait.reads:
        return Fault(
            f"writes to {what} that is full, and that nobody reads",
            "Start the reader before writing, and keep it reading to the end.",
        )
    if wait.rule:
        fix = _NO_END_MARKER
    elif any(node.pid in r.writers for r in map(node.process.resources.get, wait.reads) if r):
        fix = "The reader itself has the write end open too: close it there, right after the fork."
    else:
        fix = "Check what should write to it."
    return Fault(f"reads from {what} that nobody writes to", fix)


def _through_a_manager(node: LocalWaiter) -> Fault:
    calls = [bare_name(frame.function) for frame in (node.thread.frames if node.thread else ())]
    method = next(iter(calls[calls.index("_callmethod") + 1 :]), "")
    return _OF_A_MANAGER.get(method) or Fault(
        "waits on a Manager's event or lock, which no process sets or releases",
        "Check that the other side does its part on every path.",
    )


def _socket(graph: UnitGraph, node: LocalWaiter, wait: Wait) -> Fault:
    found = [r for r in map(node.process.resources.get, (*wait.reads, *wait.writes)) if r]
    address = next((each.address for each in found if each.address), None)
    if any(each.listening for each in found) or wait.subject == "accept":
        on = f" on {address}" if address else ""
        if _is_in(node, "serve_forever"):
            return Fault(
                f"serves for ever{on}, so nothing after this line runs",
                "Run the server in a thread or in the background, and shut it down at the end.",
            )
        return Fault(
            f"waits for a connection{on} that never comes",
            "Check that the client starts and uses that address, and set a timeout.",
        )
    if _is_in(node, "_callmethod"):
        return _through_a_manager(node)
    peer = address or "a socket's peer"
    if wait.subject == "connect":
        return Fault(
            f"waits to connect to {peer}", "Check the address and any firewall, and set a timeout."
        )
    if wait.subject == "write":
        return Fault(
            f"sends to {peer}, which does not read", "Have the peer read, and set a timeout."
        )
    strands = node.strands
    readers = (
        s for s in strands.of_thread.values() if s.user_frame and s.thread is not node.thread
    )
    if is_its_own_peer(node) and any(map(strands.calls_its_own_process, readers)):
        return Fault(*BOTH_READ)
    if is_its_own_peer(node) and address:
        return Fault(
            f"waits for data from {peer}, which is this same process, and no thread answers",
            "Accept and answer in another thread, and set a timeout here.",
        )
    if is_its_own_peer(node):
        return Fault(
            "reads from a connection whose other end only this same process still holds",
            "Close this process's copy of that end once the child has it, so that the read ends.",
        )
    return Fault(
        f"waits for data from {peer}, which sends nothing",
        "Set a timeout on this call, and check why the peer does not answer.",
    )


def _sleep(graph: UnitGraph, node: LocalWaiter, wait: Wait) -> Fault:
    if wait.form is Form.SIGNAL:
        return Fault("waits for a signal that nobody sends", "Check what should signal or end it.")
    thread = node.thread
    if thread and thread.loop and thread.woke_at > thread.loop.since and looping_frame(thread):
        return _polling(graph, node, wait)
    length = f" for {format_duration(wait.one_sleep)}" if wait.one_sleep else ""
    return Fault(
        f"sleeps{length}, which is longer than the stall timeout" if length else "sleeps",
        "Shorten the sleep; if it is meant, raise --stall-timeout or use hangwatch.section().",
    )


def _input(graph: UnitGraph, node: LocalWaiter, wait: Wait) -> Fault:
    if _is_in(node, "cmdloop") or _is_in(node, "_cmdloop"):
        return Fault(
            "is stopped at a debugger's prompt, which nobody answers",
            "Remove the breakpoint() or set_trace() at or just before this line.",
        )
    return Fault(
        "waits for an answer on standard input, which nobody gives",
        "Pass the answer as an option, or run with </dev/null so that the prompt fails at once.",
    )


def _stopped(graph: UnitGraph, node: LocalWaiter, _: Wait) -> Fault:
    blocked = node.thread.sample.blocked if node.thread else None
    if blocked and blocked.call == "own-signal":
        return Fault("has stopped itself with a signal", "Remove the stop, or send it SIGCONT.")
    return Fault("was stopped by a signal, and never continued", ADVICE["stopped"])


def _kernel(graph: UnitGraph, node: LocalWaiter, _: Wait) -> Fault:
    return Fault(
        waits_in(node), "Check the disk, the network mount or the driver behind it (dmesg)."
    )


def _pool(graph: UnitGraph, node: LocalWaiter, _: Wait) -> Fault:
    if node.cause != "lost-worker":
        return Fault(waits_in(node), ADVICE["no-progress"])
    return Fault(f"{waits_in(node)} for a task that died with its worker", _LOST_TASK)


def _unknown(graph: UnitGraph, node: LocalWaiter, wait: Wait) -> Fault:
    if wait.form is Form.FILE_OPEN:
        return Fault(
            f"waits to open {brief_path(wait.subject)}",
            "If it is a named pipe, check that a process opens its other end.",
        )
    # What to do about a cycle or a lock depends on its other side, which is not known here.
    is_a_lock = node.cause in ("deadlock", "lock-wait")
    return Fault(waits_in(node), ADVICE["lock-wait" if is_a_lock else node.cause or "no-progress"])


_OF_KINDS: dict[Kind, Callable[[UnitGraph, LocalWaiter, Wait], Fault]] = {
    Kind.POLL: _polling,
    Kind.QUEUE: _queue,
    Kind.JOIN: _join,
    Kind.EVENT: _event,
    Kind.FUTURE: _future,
    Kind.SHARED_LOCK: _shared,
    Kind.PIPE: _pipe,
    Kind.SOCKET: _socket,
    Kind.SLEEP: _sleep,
    Kind.INPUT: _input,
    Kind.STOPPED: _stopped,
    Kind.KERNEL: _kernel,
    Kind.POOL: _pool,
}


def _keeps_reading(node: LocalWaiter) -> bool:
    """A read that has data would be progress, so one that a busy loop repeats has none."""
    stack = node.thread.stack if node.thread else None
    return stack is not None and any(map(_READS.search, stack.seen.calls))


def fault_of(graph: UnitGraph, node: LocalWaiter) -> Fault:
    if node.has_exited:
        return Fault(death(node.process))
    if (wait := node.wait) is None:
        return Fault("is running, and gets no further")
    if wait.form in (Form.LIVELOCK, Form.SPINS) and _keeps_reading(node):
        return Fault(
            "spins on a read that keeps returning nothing, as at the end of its data",
            "Leave the loop, or raise, when the read returns an empty result.",
        )
    if wait.form is Form.LIVELOCK:
        return Fault(
            "is in a busy loop that keeps coming back to the same state", ADVICE["livelock"]
        )
    if wait.kind in (Kind.QUEUE, Kind.EVENT) and (found := _inside_a_library(node)):
        return found
    if found := poll_fault(node):
        return found
    kind = Kind.INPUT if node.cause == "input-wait" else wait.kind
    return _OF_KINDS.get(kind, _unknown)(graph, node, wait)
