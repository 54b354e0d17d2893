"""Waits that name no process which could end them."""

import signal

from hangwatch.judge.decision import Reason, spare
from hangwatch.judge.waits.links import Link, Waiting
from hangwatch.judge.waits.model import Form
from hangwatch.libraries.rules import CodeRole, Kind

# A wait may have lasted this long when its stack is first read.
_UNSEEN_SECONDS = 10.0
_SUDDEN_DEATHS = (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL)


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


def struck_down(waiting: Waiting) -> list[int]:
    """The children that crashed or were killed outright at about the time that the wait began."""
    stay = waiting.thread.loop
    if stay is None or (waiting.wait.kind is Kind.POLL and waiting.wait.subject):
        return []
    since = max(stay.since - _UNSEEN_SECONDS, waiting.process.test_since)
    dead = (child for child in waiting.children() if child.exited_at >= since)
    return [c.pid for c in dead if c.exit and -(c.exit.code or 0) in _SUDDEN_DEATHS]


def anything(waiting: Waiting) -> Link:
    """For a wait with no better clue, the reason is a stopped descendant, or else a pool's worker
    that is in the middle of a task, or has died of an error. A child that goes round in a circle,
    or has just been struck down, is only a guess."""
    below = waiting.history.subtree([waiting.process])[1:]
    stopped = [p.pid for p in below if p.alive and waiting.view.kind(p) is Kind.STOPPED]
    workers = [child for child in waiting.busy_children() if CodeRole.POOL_WORKER in child.roles]
    if stopped or workers:
        return Link(stopped or [worker.pid for worker in workers])
    if lost := _replaced_workers(waiting):
        return Link(lost, "lost-worker")
    waits = ((child, waiting.view.wait(child)) for child in waiting.busy_children())
    circling = [child.pid for child, wait in waits if wait and wait.form is Form.LIVELOCK]
    return Link(guess, whole=Link()) if (guess := circling or struck_down(waiting)) else Link()
