"""Ends processes: SIGTERM with SIGCONT, a grace period, then SIGKILL."""

import math
import os
import signal
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from hangwatch.incident.model import Action, Outcome
from hangwatch.linux import pidfd, procfs

# After SIGKILL, a process with much memory or a GPU can take seconds to go.
KILL_WAIT_SECONDS = 5.0
_POLL_SECONDS = 0.02


class Victim(NamedTuple):
    """`goes_last` is for a resource tracker, which cleans up and exits once its users are gone."""

    pid: int
    start: int
    goes_last: bool = False


def send(victim: Victim, *signals: int) -> bool:
    """False if that is not allowed. A process that is gone counts as signalled."""
    if victim.pid in (1, os.getpid()):
        return False
    handle = pidfd.open_for_signals(victim.pid)
    try:
        for number in signals:
            # Checked after opening: a handle then names this very process, whoever gets its pid.
            if not procfs.is_running(victim.pid, victim.start):
                break
            if handle is not None and pidfd.send_signal(handle, number):
                continue
            # Pids are given out in a circle, which would have to come round between these calls.
            if procfs.is_running(victim.pid, victim.start):
                os.kill(victim.pid, number)
    except ProcessLookupError:
        pass
    except PermissionError:
        return False
    finally:
        if handle is not None:
            os.close(handle)
    return True


def end(
    find: Callable[[], Iterable[Victim]], grace: float, kill_wait: float = KILL_WAIT_SECONDS
) -> list[Action]:
    """End all that `find` gives, asking it again until no late fork is left.

    If new ones are still turning up `kill_wait` after SIGKILL, the last of them are "unkillable".
    """
    last_signal: dict[Victim, signal.Signals | None] = {}
    denied: set[Victim] = set()
    kill_at = time.monotonic() + grace
    alone_since: float | None = None
    alive: list[Victim] = []
    searches, give_up_at = 0, math.inf
    while True:
        new = [victim for victim in find() if victim not in last_signal]
        # Only a search that began after the last death can have seen every fork.
        if searches and not (alive or new):
            break
        last_signal.update(dict.fromkeys(new))
        now, searches = time.monotonic(), searches + 1
        alive = [v for v in (*alive, *new) if v not in denied and procfs.is_running(v.pid, v.start)]
        if all(victim.goes_last for victim in alive):
            alone_since = alone_since or now
        tracker_had_time = alone_since is not None and now - alone_since > min(1.0, kill_wait / 2)
        for victim in alive:
            if victim.goes_last and not tracker_had_time:
                continue
            number = signal.SIGKILL if now >= kill_at or victim.goes_last else signal.SIGTERM
            if last_signal[victim] != number:
                last_signal[victim] = number
                # A stopped process acts on SIGTERM only once it runs again.
                if not send(victim, number, signal.SIGCONT):
                    denied.add(victim)
        if now >= give_up_at:
            break
        if now >= kill_at:
            # From the first SIGKILL, however long a search takes among a storm of forks.
            give_up_at = min(give_up_at, time.monotonic() + kill_wait)
        time.sleep(_POLL_SECONDS if alive else 0)
    return [
        Action(
            pid=victim.pid,
            signal=number.name if number else None,
            outcome="unkillable" if victim in new else _outcome(victim, denied),
        )
        for victim, number in last_signal.items()
        if number or victim in new or procfs.is_running(victim.pid, victim.start)
    ]


def _outcome(victim: Victim, denied: set[Victim]) -> Outcome:
    if not procfs.is_running(victim.pid, victim.start):
        return "exited"
    return "denied" if victim in denied else "unkillable"
