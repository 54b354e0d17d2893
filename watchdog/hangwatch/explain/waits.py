"""A wait in words that complete "waits in ..."."""

from hangwatch.durations import format_duration
from hangwatch.judge.waits.model import Form, Wait

_FORMS = {
    Form.BACKWARD: "backward",
    Form.FEEDS_A_GPU: "a call to its GPU",
    Form.HIDDEN: "something that may not be shown",
    Form.TRACED: "a debugger",
    Form.STOP_SIGNAL: "a stop signal",
    Form.SYSTEM_CALL: "a system call",
    Form.INPUT_READ: "a read of standard input",
    Form.PIPE_READ: "a read from a pipe",
    Form.PIPE_WRITE: "a write to a full pipe",
    Form.SOCKET_CALL: "a socket {}",
    Form.FILE_READ: "a read of {}",
    Form.FILE_WRITE: "a write of {}",
    Form.FILE_OPEN: "an open of {}",
    Form.FILE_OPERATION: "an operation on {}",
    Form.FILE_LOCK: "a lock on {}",
    Form.UNINTERRUPTIBLE: "an uninterruptible wait for {}",
    Form.CHILD_EXIT: "a wait for a child",
    Form.SHARED_LOCK: "a lock shared between processes",
    Form.MUTEX: "a native mutex",
    Form.QUEUE: "a queue",
    Form.LOCK: "a lock",
    Form.FUTEX: "a futex",
    Form.SLEEP: "a sleep",
    Form.SIGNAL: "a wait for a signal",
    Form.LIVELOCK: "a busy loop that keeps coming back to the same state",
    Form.SPINS: "a busy polling loop",
    Form.POLLS: "a polling loop",
    Form.POLLS_CHILD: "a loop that polls a child",
    Form.POLLS_LOCK: "a polled lock on {}",
    Form.POLLS_LOCK_FILE: "a loop on the lock file {}",
    Form.POLLS_PRESENT: "a loop that polls {}",
    Form.POLLS_ABSENT: "a loop that polls {} (not there)",
    Form.POLLS_UNANSWERED: "a loop that polls {} (no answer)",
}


def wait_text(wait: Wait) -> str:
    if wait.form is Form.LIBRARY_CALL:
        return ", in ".join(wait.calls)
    if wait.form is Form.SLEEP and wait.one_sleep is not None:
        return f"a sleep of {format_duration(wait.one_sleep)}"
    if wait.form is Form.UNINTERRUPTIBLE and not wait.subject:
        return "an uninterruptible wait in the kernel"
    return _FORMS[wait.form].format(wait.subject or "a file")
