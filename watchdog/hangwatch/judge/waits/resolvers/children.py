"""Waits for a child, or for a pool of them."""

from hangwatch.judge.waits.links import Link, Waiting
from hangwatch.judge.waits.resolvers.pipes import pipe
from hangwatch.libraries.rules import CodeRole


def pool(waiting: Waiting, *, idle_means_lost: bool = True) -> Link:
    """With `idle_means_lost`, a pool whose workers are all idle has lost the awaited task."""
    children, busy = waiting.children(), waiting.busy_children()
    workers = [c for c in children if c.alive and CodeRole.POOL_WORKER in c.roles]
    if busy := [c for c in busy if c in workers] if workers else busy:
        return Link([child.pid for child in busy])
    candidates = [c for c in children if not c.alive] + (workers or children)
    dead = [c for c in children if c.exit and c.exited_at >= waiting.process.test_since]
    latest = sorted((c for c in dead if c.sample.python), key=lambda c: c.exited_at)[-1:]
    lost = sorted(set(waiting.failed(candidates))) or [child.pid for child in latest]
    is_lost = idle_means_lost and any(map(waiting.view.is_idle, children))
    return Link(lost, "lost-worker") if is_lost or lost else Link()


def child(waiting: Waiting) -> Link:
    children = waiting.history.children(waiting.process)
    named = [c for c in children if c.alive and c.sample.inner_pid == waiting.wait.child]
    if not named and any(name.startswith("pipe:") for name in waiting.wait.reads):
        return pipe(waiting)
    busy = named or waiting.busy_children()
    naps = [child for child in children if child.sample.name == "sleep"]
    if len(naps) > 1 and all(child in naps for child in busy):
        return Link()  # A shell's polling loop: this `sleep` is no more to blame than the last.
    return Link([child.pid for child in busy])
