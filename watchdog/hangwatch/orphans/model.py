"""A machine's processes and what is remembered of its jobs, as plain data."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from operator import attrgetter
from typing import Literal, NamedTuple

import msgspec

from hangwatch.incident.model import Role
from hangwatch.libraries.rules import CodeRole
from hangwatch.linux.model import Observation
from hangwatch.observe.origin import Origin
from hangwatch.observe.tree import ProcessTree
from hangwatch.orphans.reasons import OrphanReason

# The agent stores these, so they keep their released spelling.
ProcessKind = Literal["pytest", "worker", "launcher", "spawned", "infrastructure", "hangwatch"]
JobKind = Literal["pytest", "launcher", "ranks"]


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
    kind: ProcessKind | None = None
    variables: dict[str, str] = msgspec.field(default_factory=dict)

    @property
    def identity(self) -> Identity:
        return Identity(self.pid, self.start)

    @property
    def command(self) -> str:
        return " ".join(self.argv) or self.name


Predicate = Callable[[Resident], bool]


class Orphan(NamedTuple):
    """`root` is the topmost orphan above it, or itself. One `family` seems to be one job's."""

    process: Resident
    reason: OrphanReason
    root: Identity
    family: str


class Watched(NamedTuple):
    """What is known of a process from watching its job, which has now ended.

    `is_pooled` is for multiprocessing's children and helpers, and `has_launcher` for a rank whose
    launcher lives. `dead_rank` started it, directly or through others that have exited too.
    """

    role: Role
    is_pooled: bool
    has_launcher: bool
    dead_rank: int | None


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
    entry: CodeRole | None = None
    is_no_worker: bool = False


class JobRecord(Observation, frozen=True, kw_only=True):
    """A job lives while any of its `owners` does: its first process, or each rank of a bare group.

    `root` is the first owner as it was found. `watcher` is the `run` or `attach` that covers it.
    """

    kind: JobKind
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


class Machine(ProcessTree[Resident]):
    """The live processes at one moment. `own_pid` is the one that is looking, if it is among them.

    The agent knows their jobs from its `roster`. `run` and `attach` know the ones they `watched`.
    """

    def __init__(
        self,
        residents: Mapping[int, Resident],
        roster: Roster,
        own_pid: int = 0,
        watched: Mapping[int, Watched] | None = None,
    ) -> None:
        super().__init__(residents, attrgetter("ppid"))
        self.residents, self.roster, self.own_pid = residents, roster, own_pid
        self.watched = watched or {}

    @cached_property
    def ourselves(self) -> set[int]:
        """We and whoever started us."""
        own = self.residents.get(self.own_pid)
        return {self.own_pid, *(above.pid for above in (self.ancestors(own) if own else ()))}

    def find(self, identity: Identity) -> Resident | None:
        process = self.residents.get(identity.pid)
        return process if process and process.start == identity.start else None

    def pids_from(self, roots: Iterable[Resident]) -> set[int]:
        """Those of `roots` and of their descendants."""
        return {process.pid for process in self.subtree(roots)}

    def job_key(self, process: Resident) -> str | None:
        member = self.roster.members.get(process.pid)
        return member.job if member and member.start == process.start else None

    def job(self, process: Resident) -> JobRecord | None:
        return self.roster.jobs.get(self.job_key(process) or "")

    def is_live(self, job: JobRecord | None) -> bool:
        return job is not None and any(map(self.find, job.owners))
