"""What a resolver is given, and what it answers."""

from dataclasses import dataclass, field
from functools import cached_property

from hangwatch.incident.model import Cause
from hangwatch.judge.decision import Decision
from hangwatch.judge.history import History
from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits.holders import Strand
from hangwatch.judge.waits.model import Wait
from hangwatch.judge.waits.strands import StrandGraph
from hangwatch.observe.model import Resource


@dataclass(frozen=True)
class Link:
    """The processes that can end a wait, and the cause if the wait is to blame.

    With `final`, what `pids` wait for in turn is not followed. With `anyone`, any process of the
    job could end the wait. `beyond` is set for a wait on something outside the job, and is the
    reason for which `auto` leaves it. `task` is the one that an event loop waits for. If its tasks
    or a guess have changed the answer, `whole` is the one without them. `is_unowned` says that the
    wait names nobody, and nothing else points to anyone.
    """

    pids: list[int] = field(default_factory=list)
    cause: Cause | None = None
    beyond: Decision | None = None
    final: bool = False
    anyone: bool = False
    whole: "Link | None" = None
    task: Strand | None = None
    is_unowned: bool = field(default=False, compare=False)

    @property
    def plain(self) -> "Link":
        return self.whole or self


@dataclass(frozen=True)
class Waiting:
    """One thread in one wait, with the questions that several resolvers ask."""

    view: JobView
    process: ProcessHistory
    thread: ThreadHistory
    wait: Wait

    @property
    def history(self) -> History:
        return self.view.history

    @cached_property
    def strands(self) -> StrandGraph:
        return StrandGraph(self.view, self.process)

    def children(self, parent: ProcessHistory | None = None) -> list[ProcessHistory]:
        """Dead ones too. A fork server's children belong to the process that asked for them."""
        found = []
        for child in self.history.children(parent or self.process):
            found += self.children(child) if child.is_fork_server else [child]
        return [child for child in found if not child.is_infrastructure]

    def busy_children(self, parent: ProcessHistory | None = None) -> list[ProcessHistory]:
        return [c for c in self.children(parent) if c.alive and not self.view.is_idle(c)]

    def resources(self, names: tuple[str, ...]) -> list[Resource]:
        return [self.process.resources[name] for name in names if name in self.process.resources]

    def others(self, pids: set[int]) -> list[int]:
        return sorted(pids - {self.process.pid})

    def failed(self, candidates: list[ProcessHistory]) -> list[int]:
        """The Python processes among them that have died of an error since this work began."""
        live = [candidate.first_seen for candidate in candidates if candidate.alive]
        since = max(min(live, default=self.process.first_seen), self.process.test_since)
        dead = [c for c in candidates if c.exit and c.exited_at >= since and c.sample.python]
        return [c.pid for c in dead if c.exit and c.exit.code != 0]
