"""The peers of Unix sockets where sock_diag does not name them: in a container, or under gVisor.

/proc lists no peers. But the two ends of a pair get consecutive inodes and no address, and an
accepted socket has the address that its client called.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from hangwatch.linux.sockets import UnixSocket, inode_of, socket_name


def _runs(inodes: list[int]) -> Iterator[list[int]]:
    for _, run in itertools.groupby(enumerate(sorted(inodes)), lambda each: each[1] - each[0]):
        yield [inode for _, inode in run]


def _pairs(names: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Each one's possible twins, and those that may have none."""
    twins, single = {}, []
    for inodes in _runs(list(map(inode_of, names))):
        run = list(map(socket_name, inodes))
        for at, name in enumerate(run):
            places = (at - 1, at + 1) if len(run) % 2 else (at ^ 1,)
            twins[name] = [run[place] for place in places if 0 <= place < len(run)]
        single += run[::2] if len(run) % 2 else []
    return twins, single


def _grouped(paths: Iterable[tuple[str, str | None]]) -> defaultdict[str, list[str]]:
    groups = defaultdict(list)
    for name, path in paths:
        if path:
            groups[path].append(name)
    return groups


def possible_peers(
    table: Mapping[str, UnixSocket], called: Mapping[str, str]
) -> dict[str, list[str]]:
    """For each connected socket, those among which its peer is. Empty where that is not known.

    `called` has the address of a nameless socket's peer, empty for a pair, if it could be asked.
    """
    servers = _grouped((name, s.path) for name, s in table.items() if s.connected)
    listeners = _grouped((name, s.path) for name, s in table.items() if s.listening)
    clients = _grouped(called.items())
    nameless = [name for name, s in table.items() if s.connected and not s.path]
    peers, single = _pairs([name for name in nameless if not called.get(name)])

    callers = [name for name in single if name not in called]
    if len(callers) < sum(max(len(own) - len(clients[path]), 0) for path, own in servers.items()):
        # Somebody called those servers, so what looks like a pair may be two clients.
        callers = [name for name in nameless if name not in called]
    callees = list(servers.values()) or list(listeners.values())
    for name in callers:
        # Which of several addresses it called is anybody's guess.
        peers[name] = [] if len(callees) > 1 else [*peers[name], *itertools.chain(*callees)]
    for path, own in servers.items():
        peers.update(dict.fromkeys(own, clients[path] + callers))
    for path, own in clients.items():
        unaccepted = listeners[path] if len(own) > len(servers[path]) else []
        peers.update(dict.fromkeys(own, servers[path] + unaccepted))
    return peers
