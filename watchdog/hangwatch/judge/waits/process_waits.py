"""Whom a thread's wait points to, for every wait that is not between ranks."""

from dataclasses import dataclass, field

from hangwatch.incident.model import Cause
from hangwatch.judge.catalogue import Kind
from hangwatch.judge.job.ranks import is_forkserver, is_infrastructure
from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits import threads
from hangwatch.judge.waits.classify import Wait
from hangwatch.observe.model import Resource

_WORKER_FILES = ("/pool.py", "/futures/process.py", "/process_executor.py", "/_utils/worker.py")
_UNWATCHED_START_SECONDS = 60.0
_CHILD_DESCRIPTORS = ("pipe:", "anon_inode:[pidfd]")
_OWN_CAUSES: dict[Kind, Cause] = {
    Kind.STOPPED: "stopped",
    Kind.INPUT: "input-wait",
    Kind.EXIT: "exit-blocked",
}


@dataclass
class Link:
    """`beyond` names what is waited for outside the job. With `final`, the search ends at `pids`.

    With `anyone`, any process of the job could end the wait.
    """

    pids: list[int] = field(default_factory=list)
    cause: Cause | None = None
    beyond: str | None = None
    final: bool = False
    anyone: bool = False


class Linker:
    def __init__(self, view: JobView, process: ProcessHistory) -> None:
        self.view, self.history, self.process = view, view.history, process

    def children(self, parent: ProcessHistory | None = None) -> list[ProcessHistory]:
        """Dead ones too. A fork server's children belong to who asked for them."""
        found = []
        for child in self.history.children(parent or self.process):
            found += self.children(child) if is_forkserver(child) else [child]
        return [child for child in found if not is_infrastructure(child)]

    def busy_children(self) -> list[ProcessHistory]:
        return [c for c in self.children() if c.alive and not self.view.is_idle(c)]

    def resources(self, names: tuple[str, ...]) -> list[Resource]:
        return [self.process.resources[name] for name in names if name in self.process.resources]

    def others(self, pids: set[int]) -> list[int]:
        return sorted(pids - {self.process.pid})

    def casualties(self, candidates: list[ProcessHistory]) -> list[int]:
        """Those that died badly since the present work began."""
        live = [candidate.first_seen for candidate in candidates if candidate.alive]
        since = max(min(live, default=self.process.first_seen), self.process.test_since)
        dead = [c for c in candidates if c.exit and c.exited_at >= since and c.sample.python]
        return [c.pid for c in dead if c.exit and c.exit.code != 0]

    def link(self, thread: ThreadHistory, wait: Wait) -> Link:
        if threads.manages_processes(thread) and thread is not self.process.main:
            return self.pool(idle_means_lost=False)
        match wait.kind:
            case Kind.POOL | Kind.WORKERS:
                return self.pool(idle_means_lost=True)
            case Kind.CHILD | Kind.LAUNCHER:
                return self.child(wait)
            case Kind.EXIT if wait.row == "exit-children":
                return Link(self.child(wait).pids, "exit-blocked")
            case Kind.PIPE:
                return self.pipe(wait)
            case Kind.SOCKET | Kind.EVENT_LOOP:
                return self.socket(wait)
            case Kind.FILE_LOCK | Kind.LOCK_FILE:
                return self.file_lock(wait)
            case Kind.SHARED_LOCK:
                return self.shared_lock(wait)
            case Kind.LOCK | Kind.JOIN | Kind.FUTURE:
                return self.thread_lock(thread, wait)
            case Kind.POLL | Kind.SLEEP if wait.reads:
                return self.socket(wait)
            case Kind.KERNEL:
                return Link(beyond="the kernel, often a disk or a network file system")
        below = self.history.subtree([self.process])[1:]
        stopped = [p.pid for p in below if p.alive and self.view.kind(p) is Kind.STOPPED]
        return Link([] if wait.kind in _OWN_CAUSES else stopped, _OWN_CAUSES.get(wait.kind))

    def pool(self, *, idle_means_lost: bool) -> Link:
        children, busy = self.children(), self.busy_children()
        workers = [c for c in children if c.alive and is_pool_worker(c)]
        if busy := [c for c in busy if c in workers] if workers else busy:
            return Link([child.pid for child in busy])
        candidates = [c for c in children if not c.alive] + (workers or children)
        dead = [c for c in children if c.exit and c.exited_at >= self.process.test_since]
        latest = sorted((c for c in dead if c.sample.python), key=lambda c: c.exited_at)[-1:]
        lost = sorted(set(self.casualties(candidates))) or [child.pid for child in latest]
        is_lost = idle_means_lost and any(map(self.view.is_idle, children))
        return Link(lost, "lost-worker") if is_lost or lost else Link()

    def child(self, wait: Wait) -> Link:
        children = self.history.children(self.process)
        named = [c for c in children if c.alive and c.sample.inner_pid == wait.child]
        if not named and any(name.startswith("pipe:") for name in wait.reads):
            return self.pipe(wait)
        busy = named or self.busy_children()
        naps = [child for child in children if child.sample.name == "sleep"]
        if len(naps) > 1 and all(child in naps for child in busy):
            return Link()  # A shell's polling loop: this `sleep` is no more to blame than the last.
        return Link([child.pid for child in busy])

    def other_ends(self, wait: Wait) -> set[int]:
        """Who could write what it reads, or read what it writes. It may be among them itself."""
        names = {*wait.reads, *wait.writes} - {self.history.stdin}
        if not names & self.process.resources.keys():
            return {p.pid for p in self.history.live() if names.intersection(p.sample.pipes)}
        inputs = (pipe for pipe in self.resources(wait.reads) if pipe.name in names)
        writers = {pid for pipe in inputs for pid in pipe.writers}
        return writers | {pid for pipe in self.resources(wait.writes) for pid in pipe.readers}

    def pipe(self, wait: Wait) -> Link:
        ends, children = self.other_ends(wait), self.children()
        holders = list(filter(None, map(self.history.processes.get, self.others(ends))))
        strangers = self.others(ends - self.history.processes.keys())
        if any(map(is_forkserver, holders)):
            return Link([child.pid for child in self.busy_children()])
        holders = [holder for holder in holders if not is_infrastructure(holder)]
        # Both ends of a multiprocessing queue stay open, so a dead producer goes unnoticed.
        holds_both_ends = self.process.pid in ends and bool(wait.reads)
        is_alone = not (holders or strangers or self.view.helpers(self.process))
        lost = self.casualties(children)
        if lost and holds_both_ends and (is_alone or wait.row == "process-queue"):
            return Link(lost, "lost-worker")
        leftovers = [holder for holder in holders if _is_leftover(self.view, holder)]
        own = [holder for holder in holders if holder in children and holder not in leftovers]
        if own and not self.only_inherited(wait, own):
            return Link([h.pid for h in own if not self.view.is_idle(h)] or [h.pid for h in own])
        if wait.reads and (keeping := [holder.pid for holder in own or leftovers] + strangers):
            tops = [h.pid for h in own or leftovers if h.sample.parent not in keeping]
            return Link(tops + strangers, "pipe-held", final=True)
        is_own_pipe = (
            is_alone and self.process.pid in ends and len((*wait.reads, *wait.writes)) == 1
        )
        is_deadlock = is_own_pipe and bool(self.process.resources)
        return Link(
            [holder.pid for holder in holders] + strangers, "deadlock" if is_deadlock else None
        )

    def only_inherited(self, wait: Wait, holders: list[ProcessHistory]) -> bool:
        """The child that was to write has exited, and its siblings got the pipe by accident."""
        if wait.row is not None or len(wait.reads) != 1:
            return False
        has_exited = any(not c.alive and wait.reads[0] in c.sample.pipes for c in self.children())
        return has_exited and all(self.view.kind(holder) is not Kind.PIPE for holder in holders)

    def socket(self, wait: Wait) -> Link:
        found = [r for r in self.resources((*wait.reads, *wait.writes)) if r.name[:5] != "pipe:"]
        ends = {pid for resource in found for pid in resource.writers}
        if any(resource.listening for resource in found):
            return Link(anyone=True)
        peers = self.others(ends)
        follows_children = any(name.startswith(_CHILD_DESCRIPTORS) for name in wait.reads)
        if wait.kind is Kind.EVENT_LOOP and follows_children:
            peers += [child.pid for child in self.busy_children()]
        holds_both_ends = wait.kind is Kind.SOCKET and ends == {self.process.pid}
        if holds_both_ends and (lost := self.casualties(self.children())):
            return Link(lost, "lost-worker")
        beyond = next((resource.address for resource in found if resource.remote), None)
        return Link(peers, beyond=beyond, anyone=not peers and wait.kind is not Kind.SOCKET)

    def file_lock(self, wait: Wait) -> Link:
        lock = self.process.resources.get(wait.path or "")
        if lock is None:
            return Link(cause="lock-wait", anyone=True)
        holders = set(lock.lockers)
        if wait.kind is Kind.LOCK_FILE and not holders:
            holders = {*lock.readers, *lock.writers}
        if others := self.others(holders):
            return Link(others, "lock-wait")
        if holders:
            return Link(cause="lock-wait" if self.view.helpers(self.process) else "deadlock")
        if wait.kind is Kind.FILE_LOCK:
            return Link(cause="lock-wait", beyond="a holder that cannot be seen from here")
        # One that appeared during the job may be held by a process that has closed it.
        is_recent = lock.age is not None and lock.age < self.view.now + _UNWATCHED_START_SECONDS
        return Link(cause="stale-lock", anyone=is_recent)

    def shared_lock(self, wait: Wait) -> Link:
        parent = self.history.parent(self.process)
        if parent and is_forkserver(parent):
            parent = self.history.parent(parent)
        is_child = (
            parent and parent.sample.python and self.process.pid not in self.view.pytest_roles
        )
        family = self.children() + ([parent, *self.children(parent)] if parent and is_child else [])
        waiting = (Kind.SHARED_LOCK, Kind.CHILD, Kind.POOL, Kind.IDLE, Kind.EXIT, Kind.PIPE)
        stuck = [
            p.pid
            for p in family
            if p.alive and p.sample.python and self.view.kind(p) not in waiting
        ]
        # With nobody else to hold them, those that wait for plain locks hold each other's.
        waits = {p.pid: self.view.wait(p) for p in family if p.alive}
        rivals = {pid for pid, w in waits.items() if w and (w.kind, w.row) == (wait.kind, None)}
        holders = set(stuck) or (rivals if wait.row is None else set())
        return Link(self.casualties(family) or self.others(holders), "lock-wait")

    def thread_lock(self, thread: ThreadHistory, wait: Wait) -> Link:
        is_in_cycle = bool(threads.awaited(self.view, self.process, thread))
        is_own_future = wait.kind is Kind.FUTURE and thread is not self.process.main
        if not (wait.kind is Kind.LOCK or is_in_cycle or is_own_future):
            return Link()
        return Link(
            cause="deadlock" if threads.no_thread_is_left(self.view, self.process) else "lock-wait"
        )


def is_pool_worker(process: ProcessHistory) -> bool:
    frames = process.main.frames if process.main else ()
    return any(frame.file.endswith(_WORKER_FILES) for frame in frames)


def _is_leftover(view: JobView, process: ProcessHistory) -> bool:
    """It has outlived whoever started it."""
    parent = view.history.parent(process)
    if process.pid == view.history.root or process.pid in view.history.job_ancestors:
        return False
    return parent is None or not parent.alive or process.sample.ppid != parent.pid
