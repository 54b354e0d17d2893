"""Ends parts of a job, with their descendants and late forks, and spares what is kept."""

from collections.abc import Callable, Collection, Sequence

from hangwatch.act import kill
from hangwatch.act.keep import is_kept
from hangwatch.act.kill import Victim
from hangwatch.incident.model import Action
from hangwatch.judge.ranks import TRACKER_COMMAND
from hangwatch.observe import procfs
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.origin import TEST_VARIABLE
from hangwatch.observe.variables import current_variables, variables_at_exec


class Ender:
    """One use ends one set of processes. `refresh` brings `lineage` up to date."""

    def __init__(
        self, lineage: Lineage, keep: Sequence[str], refresh: Callable[[], object]
    ) -> None:
        self._lineage, self._keep, self._refresh = lineage, keep, refresh
        self._facts: dict[tuple[int, int, str], tuple[str, dict[str, str]]] = {}

    def _read(self, pid: int) -> tuple[str, dict[str, str]]:
        stat = self._lineage.members[pid].stat
        if (key := (pid, stat.start, stat.name)) not in self._facts:
            variables = variables_at_exec(pid) | current_variables(pid)
            self._facts[key] = " ".join(procfs.argv(pid)) or stat.name, variables
        return self._facts[key]

    def kept(self) -> set[int]:
        """With their descendants, unless it is the job's own command line that matches."""
        matching = {pid for pid in self._lineage.members if is_kept(*self._read(pid), self._keep)}
        return matching | self._lineage.below(matching - {self._lineage.root.pid})

    def _strays(self, test: str | None) -> set[int]:
        """Handed to us before we saw who started them, but still bearing the test's name."""
        members = self._lineage.members
        lost = (
            p for p, m in members.items() if m.parent not in members and p != self._lineage.root.pid
        )
        return {
            p for p in lost if self._read(p)[1].get(TEST_VARIABLE, "").rpartition(" (")[0] == test
        }

    def end(
        self,
        roots: Collection[int] | None,
        grace: float,
        patience: float = kill.KILL_PATIENCE,
        test: str | None = None,
    ) -> list[Action]:
        """`roots` None means the whole job. Strays of `test` go too."""
        doomed, spared = set(roots or ()), set[int]()

        def find() -> list[Victim]:
            self._refresh()
            members = self._lineage.members
            strays = self._strays(test) if test else set()
            doomed.update(members if roots is None else self._lineage.below(doomed | strays))
            spared.update(doomed & self.kept())
            return [
                Victim(pid, member.stat.start, bool(TRACKER_COMMAND.search(self._read(pid)[0])))
                for pid, member in members.items()
                if pid in doomed and pid not in spared
            ]

        actions = kill.end(find, grace, patience)
        return actions + [Action(pid=pid, signal=None, outcome="kept") for pid in sorted(spared)]
