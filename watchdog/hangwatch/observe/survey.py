"""Who else on the machine holds the pipes, sockets and files that a process waits on."""

import contextlib
import functools
import ipaddress
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable

from hangwatch.linux import jobfiles, procfs, sockets
from hangwatch.observe.model import TERMINALS, Resource

_MASTERS = ("/dev/ptmx", "/dev/pts/ptmx")
_PID_IN_LOCK_FILE = re.compile(rb"\s*(\d{1,7})\b")


class _Network:
    """One namespace's TCP sockets. 64 ranks have thousands, so they are indexed."""

    def __init__(self, pid: int) -> None:
        self.sockets = sockets.tcp_sockets(pid)
        self.by_ends = {(s.local, s.remote): name for name, s in self.sockets.items()}
        self.listeners = [(name, s.local[1]) for name, s in self.sockets.items() if s.listening]


class Survey:
    """One pass over every descriptor on the machine, made when it is first needed."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._pids = [pid for pid in pids if pid != os.getpid()]
        self._networks: dict[str | None, _Network] = {}

    @functools.cached_property
    def _holders(self) -> dict[str, list[tuple[int, int]]]:
        holders = defaultdict(list)
        for pid in self._pids:
            for fd, target in procfs.descriptors(pid).items():
                holders[target].append((pid, fd))
        return dict(holders)

    @functools.cached_property
    def _unix(self) -> dict[str, sockets.UnixSocket]:
        return sockets.unix_sockets()

    def _network(self, pid: int) -> _Network:
        if (namespace := procfs.link(f"/proc/{pid}/ns/net")) not in self._networks:
            self._networks[namespace] = _Network(pid)
        return self._networks[namespace]

    def _owners(self, names: Iterable[str | None]) -> tuple[int, ...]:
        return tuple(
            sorted({pid for name in names for pid, _ in self._holders.get(name or "", ())})
        )

    def resource(self, pid: int, name: str, *, may_touch: bool = False) -> Resource:
        """Without `may_touch` only /proc is read, and a file gets no age."""
        if name.startswith("socket:"):
            return self._socket(pid, name)
        readers, writers, lockers = set(), set(), set()
        for holder, fd in self._holders.get(name, ()):
            info = procfs.read(f"/proc/{holder}/fdinfo/{fd}")
            mode = procfs.number(info, b"flags", base=8) & os.O_ACCMODE
            if mode != os.O_WRONLY:
                readers.add(holder)
            if mode != os.O_RDONLY:
                writers.add(holder)
            # /proc/locks names who took a lock; this also finds who has inherited it.
            if procfs.field(info, b"lock"):
                lockers.add(holder)
        if name.startswith(TERMINALS):
            readers = self._masters(name)
        age = _age(pid, name) if may_touch and name.startswith("/") else None
        if age is not None and not lockers:
            lockers = _named_in(pid, name, age)
        return Resource(
            pid=pid,
            name=name,
            readers=tuple(sorted(readers)),
            writers=tuple(sorted(writers)),
            lockers=tuple(sorted(lockers)),
            age=age,
        )

    def _masters(self, terminal: str) -> set[int]:
        index = terminal.removeprefix("/dev/pts/").encode()
        held = (each for name in _MASTERS for each in self._holders.get(name, ()))
        infos = ((pid, procfs.read(f"/proc/{pid}/fdinfo/{fd}")) for pid, fd in held)
        return {pid for pid, info in infos if procfs.field(info, b"tty-index") == index}

    def _is_stream(self, name: str) -> bool:
        """For a socket in no table of ours, such as one that was made outside the container."""
        for pid, fd in self._holders.get(name, ()):
            with contextlib.suppress(OSError):
                protocol = os.getxattr(f"/proc/{pid}/fd/{fd}", "system.sockprotoname")
                return protocol.startswith((b"TCP", b"UNIX"))
        return False

    def _socket(self, pid: int, name: str) -> Resource:
        if tcp := self._network(pid).sockets.get(name):
            if tcp.listening:
                address = sockets.format_endpoint(tcp.local)
                return Resource(pid=pid, name=name, address=address, listening=True)
            return self._connection(pid, name, tcp.remote, tcp.local)
        if (unix := self._unix.get(name)) is None:
            return Resource(pid=pid, name=name, connected=self._is_stream(name))
        peers = self._owners([unix.peer])
        peer = self._unix.get(unix.peer or "")
        return Resource(
            pid=pid,
            name=name,
            readers=peers,
            writers=peers,
            address=unix.path or (peer.path if peer else None),
            listening=unix.listening,
            # One that nobody has accepted yet has a peer with no inode.
            connected=unix.peer not in (None, sockets.socket_name(0)),
        )

    def _connection(
        self, pid: int, name: str, remote: sockets.Endpoint, local: sockets.Endpoint | None
    ) -> Resource:
        network = self._network(pid)
        peers = self._owners([network.by_ends.get((remote, local))] if local else [])
        is_here = ipaddress.ip_address(remote[0]).is_loopback or (local or [b""])[0] == remote[0]
        if is_here and not peers:
            # Nobody has accepted the connection yet.
            peers = self._owners(n for n, port in network.listeners if port == remote[1])
        return Resource(
            pid=pid,
            name=name,
            readers=peers,
            writers=peers,
            address=sockets.format_endpoint(remote),
            remote=not is_here and not peers,
            connected=local is not None,
        )

    def address(self, pid: int, address: str) -> Resource:
        """Who listens at `host:port`, or at the path of a Unix socket."""
        host, _, port = address.rpartition(":")
        try:
            endpoint = ipaddress.ip_address(host.strip("[]")).packed, int(port)
        except ValueError:
            peers = self._owners(n for n, s in self._unix.items() if s.path == address)
            return Resource(pid=pid, name=address, readers=peers, writers=peers, address=address)
        return self._connection(pid, address, endpoint, None)


def _age(pid: int, path: str) -> float | None:
    try:
        handle = jobfiles.locate(pid, path)
    except OSError:
        return None
    try:
        return max(time.time() - os.fstat(handle).st_mtime, 0)
    finally:
        os.close(handle)


def _named_in(pid: int, path: str, age: float) -> set[int]:
    """The live process whose pid a lock file holds, if it is old enough to have written it."""
    match = _PID_IN_LOCK_FILE.match(jobfiles.read_file(pid, path, 32) or b"")
    same_numbers = procfs.link(f"/proc/{pid}/ns/pid") == procfs.link("/proc/self/ns/pid")
    stat = procfs.stat(int(match[1])) if match and same_numbers else None
    if stat is None or stat.exited or stat.pid <= 2 or procfs.age_seconds(stat.start) < age - 1:
        return set()
    return {stat.pid}
