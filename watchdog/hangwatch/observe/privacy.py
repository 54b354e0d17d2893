"""A job's user gets its incidents, so they must hold nothing that this user could not read."""

import os

from msgspec.structs import replace

from hangwatch.linux import jobfiles
from hangwatch.observe.model import ProcessSample, ThreadSample


def is_private(pid: int, user: int | None) -> bool:
    """Whether we can see more of the process than `user` can. Only root is told of a job with none.

    The kernel gives a process's files in /proc to root once its user may no longer read it.
    """
    if user in (None, 0, os.geteuid()):
        return False
    try:
        return (jobfiles.owner(pid), os.stat(f"/proc/{pid}/status").st_uid) != (user, user)
    except OSError:
        return True


def _counters_of(thread: ThreadSample) -> ThreadSample:
    if blocked := thread.blocked:
        is_partial = blocked.call not in ("futex", "wait", "pause")
        blocked = replace(blocked, reads=(), writes=(), path=None, is_partial=is_partial)
    return replace(thread, name="", blocked=blocked)


def without_text(sample: ProcessSample) -> ProcessSample:
    """Its counters still show whether it works. It passes for a program with no stack to read."""
    return replace(
        sample,
        unseen="private",
        name="",
        argv=(),
        variables={},
        python=False,
        libraries=(),
        heartbeat=None,
        threads=tuple(map(_counters_of, sample.threads)),
    )
