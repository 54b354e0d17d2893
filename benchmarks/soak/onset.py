"""Whether a fault has hung its job, and when. This does not ask hangwatch."""

import contextlib
import time
from collections import Counter
from typing import NamedTuple

import psutil

from benchmarks.soak.run import STALL_TIMEOUT, inner_pid

# A job has hung if a worker finishes no test or step for this long, while all but the victim idles.
HUNG_SECONDS = 3 * STALL_TIMEOUT
# Or for this long, whatever the rest does: it may be spinning in a wait, or only slow.
HUNG_WHILE_BUSY_SECONDS = 18 * STALL_TIMEOUT
# The fault was harmless if every worker still finishes something this long after it.
HARMLESS_SECONDS = 2 * STALL_TIMEOUT
_IDLE_SHARE, _SAMPLE_SECONDS = 0.05, 1


def _cpu_seconds(victim):
    """Of the others in its part of the job."""
    used = Counter()
    with contextlib.suppress(psutil.Error):
        for process in (victim.top, *victim.top.children(recursive=True)):
            with contextlib.suppress(psutil.Error, OSError):
                if inner_pid(process) != victim.pid:
                    used[process] = sum(process.cpu_times()[:2])
    return used


class Onset(NamedTuple):
    """`progressed_at` is the later of the fault and the last test or step. The rest of the job may
    work on until `stuck_at`, as a rank does until it reaches the collective."""

    progressed_at: float
    stuck_at: float


def onset_of_hang(run, blow):
    """None if the job ended or went on."""
    used, sampled_at, busy_at = _cpu_seconds(blow.victim), time.time(), blow.at
    while run.goes_on():
        now = time.time()
        progressed_at = max(blow.at, min(run.progressed_at.values(), default=blow.at))
        if progressed_at > blow.at + HARMLESS_SECONDS:
            return None
        if now - sampled_at >= _SAMPLE_SECONDS:
            before, used = used, _cpu_seconds(blow.victim)
            if (used - before).total() > _IDLE_SHARE * (now - sampled_at):
                busy_at = now
            sampled_at = now
        if now - max(progressed_at, busy_at) >= HUNG_SECONDS:
            return Onset(progressed_at, max(progressed_at, busy_at))
        if now - progressed_at >= HUNG_WHILE_BUSY_SECONDS:
            return Onset(progressed_at, progressed_at)
    return None
