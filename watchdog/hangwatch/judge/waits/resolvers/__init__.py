"""Who can end a wait that is not between ranks. Each kind of wait has one resolver."""

from collections.abc import Callable

from hangwatch.judge.waits.links import Link, Waiting
from hangwatch.judge.waits.model import Form
from hangwatch.judge.waits.resolvers import children, guesses, locks, pipes, sockets, tasks, unowned
from hangwatch.libraries.rules import CodeRole, Kind, Trait


def _exit(waiting: Waiting) -> Link:
    """A finaliser may be waiting for a server, as a proxy's does for its manager."""
    peers = sockets.peers_of(waiting)
    awaits_children = Trait.AWAITS_CHILDREN in waiting.wait.traits and not peers
    return Link(children.child(waiting).pids if awaits_children else peers, "exit-blocked")


def _loop(waiting: Waiting) -> Link:
    return sockets.socket(waiting) if waiting.wait.reads else unowned.anything(waiting)


_RESOLVERS: dict[Kind, Callable[[Waiting], Link]] = {
    Kind.POOL: children.pool,
    Kind.WORKERS: children.xdist_workers,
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


def resolve(waiting: Waiting) -> Link:
    if waiting.wait.form is Form.LIVELOCK:
        return Link(cause="livelock")
    if CodeRole.POOL_MANAGER in waiting.thread.roles and waiting.thread is not waiting.process.main:
        link = children.pool(waiting, idle_means_lost=False)
    else:
        link = _RESOLVERS.get(waiting.wait.kind, unowned.anything)(waiting)
    return guesses.improved(waiting, link)
