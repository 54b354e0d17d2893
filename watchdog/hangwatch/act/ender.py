"""Ends parts of a job, with their descendants and late forks, and spares what is kept."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from hangwatch.act import kill
from hangwatch.act.chase import Chase
from hangwatch.act.keep import is_kept, keeps_its_descendants
from hangwatch.act.kill import Victim
from hangwatch.incident.model import Action
from hangwatch.libraries.matching import program_of
from hangwatch.libraries.pytest import TEST_VARIABLE
from hangwatch.libraries.rules import Program
from hangwatch.linux import procfs
from hangwatch.observe.lineage import Lineage, Member
from hangwatch.observe.variables import current_variables, variables_at_exec

# A late fork or two is usual. New ones in this many searches are outrunning us.
_WAVES_BEFORE_CHASE = 3


class _Facts(NamedTuple):
    argv: tuple[str, ...]
    variables: dict[str, str]


class Ender:
    """One use ends one set of processes. `refresh` brings `lineage` up to date.

    `exempt` has the pid and start time of processes to keep, beside those that `keep` matches.
    """

    def __init__(
        self,
        lineage: Lineage,
        keep: Sequence[str],
        refresh: Callable[[], object],
        exempt: Collection[tuple[int, int]] = (),
    ) -> None:
        self._lineage, self._keep, self._refresh, self._exempt = lineage, keep, refresh, exempt
        self._facts: dict[tuple[int, int, str], _Facts] = {}
        self._roots: Collection[int] | None = None
        self._test: str | None = None
        self._doomed: set[int] = set()
        self._kept: set[int] = set()
        self._examined: dict[int, int] = {}
        self._waves = 0
        self._chase = Chase(lineage, refresh, self._is_suspect)

    def _read(self, pid: int) -> _Facts:
        stat = self._lineage.members[pid].stat
        if stat.exited:
            # Nothing is left to read, and a storm of forks leaves thousands of these.
            return _Facts((stat.name,), {})
        if (key := (pid, stat.start, stat.name)) not in self._facts:
            variables = variables_at_exec(pid) | current_variables(pid)
            self._facts[key] = _Facts(procfs.argv(pid) or (stat.name,), variables)
        return self._facts[key]

    def kept(self) -> set[int]:
        """The pids to spare, with their descendants. A kept root does not spare the whole job."""
        members = self._lineage.members
        facts = {pid: (" ".join((f := self._read(pid)).argv), f.variables) for pid in members}
        matching = {pid for pid, each in facts.items() if is_kept(*each, self._keep)}
        heads = {pid for pid in matching if keeps_its_descendants(*facts[pid], self._keep)}
        exempt = {pid for pid, m in members.items() if (pid, m.stat.start) in self._exempt}
        return matching | self._lineage.below((heads - {self._lineage.root.pid}) | exempt)

    def _strays(self, test: str | None) -> set[int]:
        """Handed to us before we saw who started them, but still bearing the test's name."""
        members = self._lineage.members
        lost = (
            p for p, m in members.items() if m.parent not in members and p != self._lineage.root.pid
        )
        return {
            p
            for p in lost
            if self._read(p).variables.get(TEST_VARIABLE, "").rpartition(" (")[0] == test
        }

    def end(
        self,
        roots: Collection[int] | None,
        grace: float,
        kill_wait: float = kill.KILL_WAIT_SECONDS,
        test: str | None = None,
    ) -> list[Action]:
        """`roots` None means the whole job. Strays of `test` go too."""
        self._roots, self._test = roots, test
        self._doomed.update(roots or ())
        try:
            actions = kill.end(self._find, grace, kill_wait)
        finally:
            self._chase.let_go(set(self._chase.held))
        kept = [Action(pid=pid, signal=None, outcome="kept") for pid in sorted(self._kept)]
        return actions + kept

    def _is_suspect(self, member: Member) -> bool:
        """Not examined yet, and descended from what is being ended or from nobody alive."""
        members = self._lineage.members
        if member.stat.exited or self._is_examined(member):
            return False
        for _ in members:
            if member.stat.pid == self._lineage.root.pid or member.parent in self._kept:
                return False
            if member.parent in self._doomed or member.parent not in members:
                return True
            if self._is_examined(member := members[member.parent]):
                return False
        return False

    def _is_examined(self, member: Member) -> bool:
        return self._examined.get(member.stat.pid) == member.stat.start

    def _find(self) -> list[Victim]:
        self._refresh()
        suspects = [m.stat for m in self._lineage.members.values() if self._is_suspect(m)]
        self._waves += bool(suspects)
        if self._waves < _WAVES_BEFORE_CHASE:
            victims = self._examine()
            if all(procfs.is_running(stat.pid, stat.start) for stat in suspects):
                return victims
            # One went before it could be examined or signalled, and may have left a successor.
            self._waves = _WAVES_BEFORE_CHASE
            self._refresh()
        self._chase.run()
        victims = self._examine()
        self._chase.let_go(self._chase.held.keys() - {v.pid for v in victims if not v.goes_last})
        return victims

    def _examine(self) -> list[Victim]:
        members, doomed, spared = self._lineage.members, self._doomed, self._kept
        for pid, member in members.items():
            # Quick forks soon use a pid again.
            if self._examined.get(pid, member.stat.start) != member.stat.start:
                doomed.discard(pid)
                spared.discard(pid)
            self._examined[pid] = member.stat.start
        strays = self._strays(self._test) if self._test else set()
        doomed.update(members if self._roots is None else self._lineage.below(doomed | strays))
        spared.update(doomed & self.kept())
        return [
            Victim(
                pid, member.stat.start, program_of(self._read(pid).argv) is Program.RESOURCE_TRACKER
            )
            for pid, member in members.items()
            if pid in doomed and pid not in spared
        ]
