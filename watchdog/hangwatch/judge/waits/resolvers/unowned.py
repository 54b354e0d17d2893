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


def anything(waiting: Waiting) -> Link:
    """For a wait with no better clue, the reason is a stopped descendant, or else a pool's worker
    that is in the middle of a task."""
    below = waiting.history.subtree([waiting.process])[1:]
    stopped = [p.pid for p in below if p.alive and waiting.view.kind(p) is Kind.STOPPED]
    workers = [child for child in waiting.busy_children() if CodeRole.POOL_WORKER in child.roles]
    return Link(stopped or [worker.pid for worker in workers])
