"""Waits on sockets, also from an event loop or a polling loop."""

from hangwatch.judge.decision import Reason, spare
from hangwatch.judge.waits.links import Link, Waiting
from hangwatch.judge.waits.resolvers.inherited import without_bystanders
from hangwatch.judge.waits.resolvers.pipes import pipe
from hangwatch.judge.waits.resolvers.unowned import anything
from hangwatch.libraries.rules import Kind
from hangwatch.observe.model import Resource

_CHILD_DESCRIPTORS = ("pipe:", "anon_inode:[pidfd]")


def _sockets(waiting: Waiting) -> list[Resource]:
    awaited = waiting.resources((*waiting.wait.reads, *waiting.wait.writes))
    return [each for each in awaited if not each.name.startswith("pipe:")]


def _far_ends(waiting: Waiting) -> set[int]:
    writers = (without_bystanders(waiting.view, each.writers) for each in _sockets(waiting))
    return set[int]().union(*writers)


def peers_of(waiting: Waiting) -> list[int]:
    return waiting.others(_far_ends(waiting))


def socket(waiting: Waiting) -> Link:
    found, ends = _sockets(waiting), _far_ends(waiting)
    if any(resource.listening for resource in found):
        return Link(anyone=True)
    peers = waiting.others(ends)
    known = [waiting.history.processes.get(pid) for pid in peers]
    # A manager only keeps the queue or the event, which somebody else has to fill or set.
    if peers and all(peer and waiting.view.is_idle(peer) for peer in known):
        peers = anything(waiting).pids
    follows_children = any(name.startswith(_CHILD_DESCRIPTORS) for name in waiting.wait.reads)
    if waiting.wait.kind is Kind.EVENT_LOOP and follows_children:
        held, busy = pipe(waiting), [child.pid for child in waiting.busy_children()]
        if held.cause == "pipe-held" and not peers and {*busy} <= {*held.pids}:
            return held
        peers += [pid for pid in busy if pid not in peers]
    holds_both_ends = waiting.wait.kind is Kind.SOCKET and ends == {waiting.process.pid}
    if holds_both_ends and (lost := waiting.failed(waiting.children())):
        return Link(lost, "lost-worker")
    address = next((resource.address for resource in found if resource.remote), None)
    beyond = spare(Reason.REMOTE_ADDRESS, address) if address else None
    is_prompting = not (peers or beyond) and waiting.history.stdin in waiting.wait.reads
    anyone = not peers and waiting.wait.kind is not Kind.SOCKET
    return Link(peers, "input-wait" if is_prompting else None, beyond, anyone=anyone)
