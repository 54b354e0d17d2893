"""Waits that name no process which could end them."""

from hangwatch.judge.decision import Reason, spare
from hangwatch.judge.waits.links import Link, Waiting
from hangwatch.libraries.rules import Kind


def kernel(_: Waiting) -> Link:
    return Link(beyond=spare(Reason.KERNEL))


def stop_signal(_: Waiting) -> Link:
    return Link(cause="stopped")


def user_input(_: Waiting) -> Link:
    return Link(cause="input-wait")


def anything(waiting: Waiting) -> Link:
    """For a wait with no better clue: any stopped descendant is taken for the reason."""
    below = waiting.history.subtree([waiting.process])[1:]
    return Link([p.pid for p in below if p.alive and waiting.view.kind(p) is Kind.STOPPED])
