"""Holds still a part of a job that forks faster than it can be examined."""

import signal
import time
from collections.abc import Callable

from hangwatch.act import kill
from hangwatch.act.kill import Victim
from hangwatch.observe.lineage import Lineage, Member

_CHASE_SECONDS = 0.25
_SPRINT_SECONDS = 0.005


class Chase:
    """Stops processes with SIGSTOP, which decides nothing: they can be examined, and let go.

    `is_wanted` says which members to stop.
    """

    def __init__(
        self, lineage: Lineage, refresh: Callable[[], object], is_wanted: Callable[[Member], bool]
    ) -> None:
        self._lineage, self._refresh, self._is_wanted = lineage, refresh, is_wanted
        self.held: dict[int, Victim] = {}

    def run(self) -> None:
        """Until a search finds nobody new, or for a moment if that never happens."""
        until = time.monotonic() + _CHASE_SECONDS
        while sum(map(self._hold, list(self._lineage.members.values()))):
            # A search takes longer than a fork, so lie in wait for the next ones.
            for member in self._lineage.births(_SPRINT_SECONDS):
                self._hold(member)
            if time.monotonic() > until:
                return
            self._refresh()

    def _hold(self, member: Member) -> bool:
        stat = member.stat
        if stat.pid in self.held or not self._is_wanted(member):
            return False
        self.held[stat.pid] = victim = Victim(stat.pid, stat.start)
        kill.send(victim, signal.SIGSTOP)
        return True

    def let_go(self, pids: set[int]) -> None:
        for pid in pids & self.held.keys():
            kill.send(self.held.pop(pid), signal.SIGCONT)
