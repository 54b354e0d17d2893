"""Who can end a wait that is not between ranks. Each kind of wait has one resolver."""

from collections.abc import Callable
from dataclasses import replace

from hangwatch.judge.waits.links import Link, Waiting
from hangwatch.judge.waits.model import Form
from hangwatch.judge.waits.resolvers import children, locks, pipes, sockets, tasks, unowned
from hangwatch.judge.waits.suspects import is_quietly_stuck
from hangwatch.libraries.rules import CodeRole, Kind, Trait


def _exit(waiting: Waiting) -> Link:
    awaits_children = Trait.AWAITS_CHILDREN in waiting.wait.traits
    return Link(children.child(waiting).pids if awaits_children else [], "exit-blocked")


def _loop(waiting: Waiting) -> Link:
    return sockets.socket(waiting) if waiting.wait.reads else unowned.anything(waiting)


_RESOLVERS: dict[Kind, Callable[[Waiting], Link]] = {
    Kind.POOL: children.pool,
    Kind.WORKERS: children.pool,
    Kind.CHILD: children.child,
    Kind.LAUNCHER: children.child,
    Kind.EXIT: _exit,
    Kind.PIPE: pipes.pipe,
    Kind.SOCKET: sockets.socket,
    Kind.EVENT_LOOP: lambda waiting: tasks.event_loop(waiting, resolve),
    Kind.FILE_LOCK: locks.file_lock,
    Kind.LOCK_FILE: locks.file_lock,
    Kind.SHARED_LOCK: locks.shared_lock,
    Kind.LOCK: locks.thread_lock,
    Kind.JOIN: locks.thread_lock,
    Kind.FUTURE: locks.thread_lock,
    Kind.POLL: _loop,
    Kind.SLEEP: _loop,
    Kind.KERNEL: unowned.kernel,
    Kind.STOPPED: unowned.stop_signal,
    Kind.INPUT: unowned.user_input,
}
_NEWBORN_SECONDS = 1.0
_THROUGH_SERVICES = (Kind.CHILD, Kind.POOL, Kind.PIPE, Kind.SOCKET, Kind.EXIT)


def _through_a_helper(waiting: Waiting) -> Link:
    """Any thread may be the one to set an event or fill a queue. The likeliest is one whose work
    has died with its worker, or the manager of a pool that has work under way."""
    view, process = waiting.view, waiting.process
    for thread in view.helpers(process) if waiting.wait.kind in (Kind.EVENT, Kind.QUEUE) else ():
        if (wait := view.thread_wait(process, thread)) and wait.kind is Kind.POOL:
            link = children.pool(Waiting(view, process, thread, wait))
            if link.cause == "lost-worker" and link.pids:
                return link
        elif CodeRole.POOL_MANAGER in thread.roles and wait:
            link = children.pool(Waiting(view, process, thread, wait), idle_means_lost=False)
            if link.pids:
                return replace(link, whole=Link())
    return Link()


def _quietly_stuck(waiting: Waiting) -> list[int]:
    """No resolver names an idle worker, manager or fork server, though a wait goes through it."""
    history, ends = waiting.history, waiting.resources(waiting.wait.reads)
    peers = (history.processes.get(pid) for each in ends for pid in each.writers)
    near = dict.fromkeys((*history.subtree([waiting.process]), *filter(None, peers)))
    return waiting.others({each.pid for each in near if is_quietly_stuck(waiting.view, each)})


def _only_runs_commands(waiting: Waiting, link: Link) -> bool:
    """A loop that keeps starting them is often caught waiting for one that will soon end."""
    is_for_a_command = waiting.wait.kind in (Kind.CHILD, Kind.PIPE) and waiting.thread.has_state
    awaited = [waiting.history.processes.get(pid) for pid in link.pids]
    since = waiting.view.now - _NEWBORN_SECONDS
    are_new = all(each and each.first_seen > since and not each.sample.python for each in awaited)
    return is_for_a_command and bool(awaited) and are_new and link.cause is None


def resolve(waiting: Waiting) -> Link:
    if waiting.wait.form is Form.LIVELOCK:
        return Link(cause="livelock")
    if CodeRole.POOL_MANAGER in waiting.thread.roles and waiting.thread is not waiting.process.main:
        link = children.pool(waiting, idle_means_lost=False)
    else:
        link = _RESOLVERS.get(waiting.wait.kind, unowned.anything)(waiting)
    if link.plain == Link() and (helped := _through_a_helper(waiting)).pids:
        return helped
    if _only_runs_commands(waiting, link):
        return Link(whole=link.plain)
    is_open = waiting.wait.kind in _THROUGH_SERVICES and not (link.pids or link.beyond)
    guess = _quietly_stuck(waiting) if is_open and link.cause != "deadlock" else []
    return Link(guess, whole=link.plain) if guess else link
