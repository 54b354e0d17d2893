"""Waits for a child, or for a pool of them."""

from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory
from hangwatch.judge.waits.links import Link, Waiting
from hangwatch.judge.waits.resolvers.pipes import pipe
from hangwatch.libraries.rules import CodeRole, Kind, Program


def _may_be_a_worker(child: ProcessHistory) -> bool:
    """One that is spawned has to import the program before its stack says what it is for."""
    is_spawned = child.program in (Program.SPAWNED_CHILD, Program.SPAWNED_POOL_WORKER)
    is_starting = is_spawned and CodeRole.MULTIPROCESSING_CHILD not in child.roles
    return is_starting or CodeRole.POOL_WORKER in child.roles


def pool(waiting: Waiting, *, idle_means_lost: bool = True) -> Link:
    """With `idle_means_lost`, a pool whose workers are all idle has lost the awaited task."""
    children, busy = waiting.children(), waiting.busy_children()
    if any(thread.role == "results" for thread in waiting.process.dead_threads):
        # Its workers are well, or only blocked in handing over results that nobody reads.
        busy = [c for c in busy if waiting.view.kind(c) not in (Kind.PIPE, Kind.SHARED_LOCK)]
        if not busy:
            return Link()
    workers = [c for c in children if c.alive and _may_be_a_worker(c)]
    if busy := [c for c in busy if c in workers] if workers else busy:
        return Link([child.pid for child in busy])
    candidates = [c for c in children if not c.alive] + (workers or children)
    dead = [c for c in children if c.exit and c.exited_at >= waiting.process.test_since]
    latest = sorted((c for c in dead if c.sample.python), key=lambda c: c.exited_at)[-1:]
    lost = sorted(set(waiting.failed(candidates))) or [child.pid for child in latest]
    is_lost = idle_means_lost and any(map(waiting.view.is_idle, children))
    return Link(lost, "lost-worker") if is_lost or lost else Link()


def is_unheard(view: JobView, worker: ProcessHistory, controller: ProcessHistory) -> bool:
    """Whether an xdist worker is blocked in writing to its controller."""
    is_a_worker = worker.alive and view.pytest_roles.get(worker.pid) == "worker"
    wait = view.wait(worker) if is_a_worker and view.history.parent(worker) is controller else None
    pipes = map(worker.resources.get, wait.writes if wait and wait.kind is Kind.PIPE else ())
    return any(each and controller.pid in each.readers for each in pipes)


def xdist_workers(waiting: Waiting) -> Link:
    """A controller that has stopped reading a worker is itself the trouble."""
    is_deaf = any(is_unheard(waiting.view, c, waiting.process) for c in waiting.children())
    return Link() if is_deaf else pool(waiting)


def child(waiting: Waiting) -> Link:
    children = waiting.history.children(waiting.process)
    named = waiting.view.named_children(waiting.process, waiting.wait)
    if not named and any(name.startswith("pipe:") for name in waiting.wait.reads):
        return pipe(waiting)
    busy = named or waiting.busy_children()
    naps = [child for child in children if child.sample.name == "sleep"]
    if len(naps) > 1 and all(child in naps for child in busy):
        return Link()  # A shell's polling loop: this `sleep` is no more to blame than the last.
    return Link([child.pid for child in busy])


def crash_link(view: JobView, process: ProcessHistory, own: Link) -> Link | None:
    """Children that keep dying explain a wait, unless `own`, its resolver's answer, says more."""
    parents = [process, *(c for c in view.history.children(process) if c.is_fork_server)]
    loop = next(filter(None, map(view.crash_loop, parents)), None)
    others = list(filter(None, map(view.history.processes.get, own.pids)))
    is_for_the_doomed = own.cause in (None, "lost-worker") or any(map(view.is_doomed, others))
    names_another = any(p.alive and not view.is_doomed(p) and not view.is_idle(p) for p in others)
    if loop is None or names_another or not is_for_the_doomed:
        return None
    return Link([loop.most_telling.pid], "crash-loop") if loop.is_of_workers(process) else Link()
