"""The likeliest process behind a wait for which its resolver has no good answer.

Each guess is given that answer, and returns a better one or None.
"""

import signal
from collections.abc import Callable
from dataclasses import replace

from hangwatch.judge.records import NEVER, ProcessHistory
from hangwatch.judge.waits.links import Link, Waiting
from hangwatch.judge.waits.model import Form
from hangwatch.judge.waits.resolvers import children, sockets
from hangwatch.judge.waits.suspects import (
    is_a_librarys_own_wait,
    is_quietly_stuck,
    is_stuck_in_a_callback,
    suspects,
)
from hangwatch.libraries.rules import CodeRole, Kind

# A wait may have lasted this long when its stack is first read.
_UNSEEN_SECONDS = 10.0
_NEWBORN_SECONDS = 1.0
_SUDDEN_DEATHS = (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL)
_THROUGH_SERVICES = (Kind.CHILD, Kind.POOL, Kind.PIPE, Kind.SOCKET, Kind.EXIT)


def _instead_of(link: Link, pids: list[int]) -> Link | None:
    return Link(pids, whole=link.plain) if pids else None


def _struck_down(waiting: Waiting) -> list[int]:
    """The children that crashed or were killed outright at about the time that the wait began."""
    began_at = waiting.thread.advanced_at
    if began_at == NEVER or (waiting.wait.kind is Kind.POLL and waiting.wait.subject):
        return []
    # What one test's teardown kills is found dead just as the next test is found begun.
    since = max(began_at - _UNSEEN_SECONDS, waiting.process.test_since)
    dead = (c for c in waiting.children() if c.exited_at > since or c.first_seen >= since)
    return [c.pid for c in dead if c.exit and -(c.exit.code or 0) in _SUDDEN_DEATHS]


def _workers_of_a_helper(waiting: Waiting, link: Link) -> Link | None:
    """Any thread may be the one to set an event or fill a queue. The likeliest is one whose work
    has died with its worker, or the manager of a pool that has work under way."""
    view, process = waiting.view, waiting.process
    if link.plain != Link() or waiting.wait.kind not in (Kind.EVENT, Kind.QUEUE):
        return None
    for thread in view.helpers(process):
        if (wait := view.thread_wait(process, thread)) and wait.kind is Kind.POOL:
            found = children.pool(Waiting(view, process, thread, wait))
            if found.cause == "lost-worker" and found.pids:
                return replace(found, whole=link.plain)
        elif CodeRole.POOL_MANAGER in thread.roles and wait:
            found = children.pool(Waiting(view, process, thread, wait), idle_means_lost=False)
            if found.pids:
                return replace(found, whole=link.plain)
    return None


def _circling_child(waiting: Waiting, link: Link) -> Link | None:
    if not link.is_unowned:
        return None
    waits = ((child, waiting.view.wait(child)) for child in waiting.busy_children())
    circling = [child.pid for child, wait in waits if wait and wait.form is Form.LIVELOCK]
    return _instead_of(link, circling)


def _child_in_a_callback(waiting: Waiting, link: Link) -> Link | None:
    """A library that waits on its own queue or event may have handed the work to a child."""
    view = waiting.view
    if not (link.is_unowned and is_a_librarys_own_wait(waiting.thread, waiting.wait)):
        return None
    stuck = [child.pid for child in waiting.busy_children() if is_stuck_in_a_callback(view, child)]
    return None if suspects(view, waiting.process) else _instead_of(link, stuck)


def _killed_child(waiting: Waiting, link: Link) -> Link | None:
    return _instead_of(link, _struck_down(waiting)) if link.is_unowned else None


def _starter_of(waiting: Waiting, pid: int) -> ProcessHistory | None:
    """A fork server only acts for the process that asked it."""
    process = waiting.history.processes.get(pid)
    parent = waiting.history.processes.get(process.sample.ppid) if process else None
    return _starter_of(waiting, parent.pid) if parent and parent.is_fork_server else parent


def _absent_client(waiting: Waiting, link: Link) -> Link | None:
    """A process that could do its part through an idle manager, and is not waiting for it too.

    It is a child of the waiter, or else of the process that started the manager.
    """
    if link != Link() or waiting.wait.kind is not Kind.SOCKET:
        return None
    if not (managers := sockets.peers_of(waiting)):
        return None
    view, starters = waiting.view, (_starter_of(waiting, pid) for pid in managers)
    for parent in (waiting.process, *filter(None, starters)):
        pythons = (child for child in waiting.busy_children(parent) if child.sample.python)
        elsewhere = {child.pid for child in pythons if view.kind(child) is not Kind.SOCKET}
        if absent := _struck_down(waiting) or waiting.others(elsewhere):
            return _instead_of(link, absent)
    return None


def _runner_of_commands(waiting: Waiting, link: Link) -> Link | None:
    """A loop that keeps starting them is often caught waiting for one that will soon end."""
    is_for_a_command = waiting.wait.kind in (Kind.CHILD, Kind.PIPE) and waiting.thread.has_state
    if not (is_for_a_command and link.pids) or link.cause:
        return None
    awaited = map(waiting.history.processes.get, link.pids)
    since = waiting.view.now - _NEWBORN_SECONDS
    are_new = all(each and each.first_seen > since and not each.sample.python for each in awaited)
    return Link(whole=link.plain) if are_new else None


def _quietly_stuck_service(waiting: Waiting, link: Link) -> Link | None:
    """No resolver names an idle worker, manager or fork server, though a wait goes through it."""
    is_settled = link.pids or link.beyond or link.cause == "deadlock"
    if is_settled or waiting.wait.kind not in _THROUGH_SERVICES:
        return None
    history, ends = waiting.history, waiting.resources(waiting.wait.reads)
    peers = (history.processes.get(pid) for each in ends for pid in each.writers)
    near = {*history.subtree([waiting.process]), *filter(None, peers)}
    stuck = {each.pid for each in near if is_quietly_stuck(waiting.view, each)}
    return _instead_of(link, waiting.others(stuck))


_STRONGEST_FIRST: tuple[Callable[[Waiting, Link], Link | None], ...] = (
    _workers_of_a_helper,
    _circling_child,
    _child_in_a_callback,
    _killed_child,
    _absent_client,
    _runner_of_commands,
    _quietly_stuck_service,
)


def improved(waiting: Waiting, link: Link) -> Link:
    return next(filter(None, (guess(waiting, link) for guess in _STRONGEST_FIRST)), link)
