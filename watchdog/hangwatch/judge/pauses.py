"""When a thread may be stopped. A stop fails some system calls, and cuts a long write short."""

from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.libraries.rules import Program
from hangwatch.linux.model import Manner

_RESUMING_PROGRAMS = (Program.RESUMES_ITS_CALLS, Program.NAP)


def _retries(process: ProcessHistory, thread: ThreadHistory) -> bool:
    """Whether its own code goes on with the call that it was last seen in."""
    if thread.stack is None:
        return process.program in _RESUMING_PROGRAMS
    return thread.stack.seen.resumes or thread.python_match is not None


def manner(process: ProcessHistory, thread: ThreadHistory, *, has_timed_out: bool) -> Manner | None:
    """None if it must be left alone."""
    blocked = thread.sample.blocked
    if process.sample.traced or process.sample.outside:
        return None
    if blocked is None or not blocked.is_fragile:
        return "carefully"
    transfer = thread.stack.seen.transfer if thread.stack else None
    if transfer and transfer.may_be_cut_short:
        return None
    if _retries(process, thread):
        return "as-it-retries"
    return "anywhere" if has_timed_out else None
