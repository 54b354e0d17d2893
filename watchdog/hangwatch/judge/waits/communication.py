"""Recognises a rank's wait for other ranks, from its Python and native stacks together."""

import math

from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits.model import Form, Wait
from hangwatch.judge.waits.timeouts import own_deadline
from hangwatch.libraries.matching import thread_traits
from hangwatch.libraries.rules import COMMUNICATION, Kind, ThreadTrait, Trait, WaitRule
from hangwatch.libraries.torch import PEER_ARGUMENTS

# These say how a wait is carried out, which only the innermost call shows.
_MECHANICS = Trait.RESTLESS | Trait.THROUGH_A_FILE


def _deadline(
    process: ProcessHistory, thread: ThreadHistory, rule: WaitRule, now: float
) -> float | None:
    if Trait.RESTLESS in rule.traits:
        # A rendezvous has its timeout only in a local.
        timeout = thread.stack.seen.timeout if thread.stack else None
        since = thread.line.since if thread.line else now
        return None if timeout is None else since + timeout
    own = own_deadline(thread, now)
    if own != math.inf or rule.kind is not Kind.COLLECTIVE:
        return own
    # The caller of a collective waits without a limit for a thread that has one.
    threads = process.threads.values()
    runners = (t for t in threads if ThreadTrait.RUNS_COLLECTIVES in thread_traits(t.name))
    limits = [limit for t in runners if (limit := own_deadline(t, now)) not in (None, math.inf)]
    return min(filter(None, limits), default=None)


def _peer(thread: ThreadHistory) -> int | None:
    numbers = thread.stack.numbers if thread.stack else ()
    return next((n.value for n in numbers if n.name in PEER_ARGUMENTS and not n.user), None)


def _unseen_backward(process: ProcessHistory, thread: ThreadHistory) -> Wait | None:
    """An autograd thread is there to launch kernels. Without samples, that is taken on trust."""
    has_no_samples = thread.sampled is not None and not thread.sampled.frames
    if has_no_samples and not thread.sample.blocked and thread in process.in_backward:
        return Wait(Kind.DEVICE, Form.FEEDS_A_GPU, traits=Trait.RESTLESS | Trait.SPINS)
    return None


def communication_wait(process: ProcessHistory, thread: ThreadHistory, now: float) -> Wait | None:
    python = thread.python_match
    python = python if python and python.rule.kind in COMMUNICATION else None
    if thread.sampled and thread.sampled.is_work and not thread.sample.blocked:
        return None
    hides_its_means = python and Trait.HIDES_ITS_MEANS in python.rule.traits
    if not (match := python if hides_its_means else thread.native_match or python):
        return _unseen_backward(process, thread)
    inner = rule = match.rule
    calls: tuple[str, ...] = (match.call,)
    traits, is_generic = inner.traits, Trait.GENERIC in inner.traits
    operation = None if is_generic and inner.kind is Kind.COLLECTIVE else match.call
    if python and python is not match:
        # The native frame says what kind of wait it is, and the Python frame in which call.
        operation = python.call
        if is_generic or inner.kind is Kind.TRANSFER:
            calls = (python.call,)
        elif Trait.GENERIC not in python.rule.traits:
            calls = (python.call, match.call)
        if inner.kind is Kind.DEVICE and python.rule.kind in (Kind.COLLECTIVE, Kind.TRANSFER):
            traits |= Trait.MEETS_RANKS
        # A store serves many purposes, and its caller says which.
        if inner.kind is Kind.STORE and Trait.AWAITS_RANK_ZERO not in traits:
            rule, traits = python.rule, python.rule.traits & ~_MECHANICS | traits & _MECHANICS
    return Wait(
        inner.kind,
        calls=calls,
        rule=rule,
        traits=traits,
        deadline=_deadline(process, thread, inner, now),
        operation=operation,
        peer=_peer(thread) if inner.kind is Kind.TRANSFER else None,
    )
