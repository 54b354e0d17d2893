"""Waits that name no process which could end them."""

from hangwatch.judge.decision import Reason, spare
from hangwatch.judge.waits.links import Link, Waiting
from hangwatch.libraries.rules import CodeRole, Kind


def kernel(_: Waiting) -> Link:
    return Link(beyond=spare(Reason.KERNEL))


def stop_signal(_: Waiting) -> Link:
    return Link(cause="stopped")


def user_input(_: Waiting) -> Link:
    return Link(cause="input-wait")


def _replaced_workers(waiting: Waiting) -> list[int]:
    """A pool starts a new worker at once, which tells its dead from any other child."""
    children = waiting.children()
    workers = [c for c in children if c.alive and CodeRole.POOL_WORKER in c.roles]
    dead = [c for c in children if any(0 <= w.first_seen - c.exited_at <= 1 for w in workers)]
    return waiting.failed(dead)


def anything(waiting: Waiting) -> Link:
    """For a wait with no better clue, the reason is a stopped descendant, or else a pool's worker
    that is in the middle of a task, or has died of an error."""
    below = waiting.history.subtree([waiting.process])[1:]
    stopped = [p.pid for p in below if p.alive and waiting.view.kind(p) is Kind.STOPPED]
    workers = [child for child in waiting.busy_children() if CodeRole.POOL_WORKER in child.roles]
    if stopped or workers:
        return Link(stopped or [worker.pid for worker in workers])
    if lost := _replaced_workers(waiting):
        return Link(lost, "lost-worker")
    return Link(is_unowned=True)
