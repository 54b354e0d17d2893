"""A machine's processes and what is remembered of its jobs, as plain data."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec

from hangwatch.linux.model import Observation
from hangwatch.observe.origin import Origin

Kind = Literal["pytest", "worker", "launcher", "spawned", "infrastructure", "hangwatch"]
Entry = Literal["multiprocessing", "pytest-forked", "spawn"]


class Identity(NamedTuple):
    """A pid may be given out again; with its start time, it names one process."""

    pid: int
    start: int


class Resident(Observation, frozen=True, kw_only=True):
    """Any live process. `kind` is what it looks like, which alone proves nothing.

    `communicates` is set once it has the threads of a process group or a store.
    """

    pid: int
    start: int
    ppid: int
    session: int = 0
    uid: int = 0
    inner_pid: int = 0
    pid_namespace: str | None = None
    name: str = ""
    argv: tuple[str, ...] = ()
    cwd: str | None = None
    cgroups: tuple[str, ...] = ()
    forked: bool = False
    stack_start: int = 0
    python: bool = False
    torch: bool = False
    communicates: bool = False
    kind: Kind | None = None
    variables: dict[str, str] = msgspec.field(default_factory=dict)

    @property
    def identity(self) -> Identity:
        return Identity(self.pid, self.start)

    @property
    def command(self) -> str:
        return " ".join(self.argv) or self.name


class Ties(Observation, frozen=True, kw_only=True):
    """What still connects a worker to other processes.

    `feeders` can write to the pipes that it reads. `entry` is where the stack of a fork or a
    retitled process begins, and `is_no_worker` is set if that is anywhere else.
    """

    to_parent: bool = False
    parent_unreadable: bool = False
    by_socket: bool = False
    reads_pipe: bool = False
    feeders: tuple[Identity, ...] = ()
    entry: Entry | None = None
    is_no_worker: bool = False


class JobRecord(Observation, frozen=True, kw_only=True):
    """A job lives while any of its `owners` does: its first process, or each rank of a bare group.

    `root` is the first owner as it was found. `watcher` is the `run` or `attach` that covers it.
    """

    kind: Literal["pytest", "launcher", "ranks"]
    root: Resident
    owners: tuple[Identity, ...]
    origin: Origin
    watcher: Identity | None = None


class Membership(NamedTuple):
    start: int
    job: str


class Roster(msgspec.Struct):
    """Who belongs to which job. A dead job stays while any of its processes does."""

    jobs: dict[str, JobRecord] = {}
    members: dict[int, Membership] = {}


class Node:
    """The machine at one moment. `own_pid` is the process that is looking."""

    def __init__(self, residents: Mapping[int, Resident], roster: Roster, own_pid: int) -> None:
        self.residents, self.roster, self.own_pid = residents, roster, own_pid

    @cached_property
    def ourselves(self) -> set[int]:
        """We and whoever started us."""
        own = self.residents.get(self.own_pid)
        return {self.own_pid, *(above.pid for above in (self.ancestors(own) if own else ()))}

    @cached_property
    def _children(self) -> dict[int, list[Resident]]:
        children = defaultdict(list)
        for process in self.residents.values():
            if self.parent(process):
                children[process.ppid].append(process)
        return dict(children)

    def find(self, identity: Identity) -> Resident | None:
        process = self.residents.get(identity.pid)
        return process if process and process.start == identity.start else None

    def parent(self, process: Resident) -> Resident | None:
        parent = self.residents.get(process.ppid)
        return parent if parent and parent.start <= process.start else None

    def ancestors(self, process: Resident) -> Iterator[Resident]:
        current: Resident | None = process
        for _ in self.residents:
            if current is None or (current := self.parent(current)) is None:
                return
            yield current

    def children(self, process: Resident) -> list[Resident]:
        return self._children.get(process.pid, [])

    def subtree(self, roots: Iterable[Resident]) -> dict[int, Resident]:
        found: dict[int, Resident] = {}
        pending = list(roots)
        while pending:
            if (process := pending.pop()).pid not in found:
                found[process.pid] = process
                pending += self.children(process)
        return found

    def job_key(self, process: Resident) -> str | None:
        member = self.roster.members.get(process.pid)
        return member.job if member and member.start == process.start else None

    def job(self, process: Resident) -> JobRecord | None:
        return self.roster.jobs.get(self.job_key(process) or "")

    def is_live(self, job: JobRecord | None) -> bool:
        return job is not None and any(map(self.find, job.owners))
