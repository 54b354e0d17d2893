"""Who else on the machine holds the pipes, sockets and files that a process waits on."""

import contextlib
import functools
import ipaddress
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from stat import S_ISCHR

from hangwatch.linux import jobfiles, procfs, sockets
from hangwatch.linux.borrowed import ask_sockets
from hangwatch.linux.unix_peers import possible_peers
from hangwatch.observe.model import FROM_THE_HOST, TERMINALS, Resource

_MASTERS = ("/dev/ptmx", "/dev/pts/ptmx")
_PID_IN_LOCK_FILE = re.compile(rb"\s*(\d{1,7})\b")

_Descriptor = tuple[int, int]
_File = tuple[int, ...]
_Holders = dict[str, list[_Descriptor]]


class _Network:
    """One namespace's sockets. 64 ranks have thousands, so they are indexed."""

    def __init__(self, pid: int, holders: _Holders) -> None:
        self._pid, self._holders = pid, holders
        self.sockets = sockets.tcp_sockets(pid)
        self.by_ends = {(s.local, s.remote): name for name, s in self.sockets.items()}
        self.listeners = [(name, s.local[1]) for name, s in self.sockets.items() if s.listening]

    @functools.cached_property
    def unix(self) -> dict[str, sockets.UnixSocket]:
        return sockets.listed_unix_sockets(self._pid)

    @functools.cached_property
    def called(self) -> dict[str, str]:
        nameless: defaultdict[int, dict[int, str]] = defaultdict(dict)
        for name, each in self.unix.items():
            if each.connected and not each.path and name in self._holders:
                pid, fd = self._holders[name][0]
                nameless[pid][fd] = name
        answers = (ask_sockets(pid, own, sockets.called_path) for pid, own in nameless.items())
        return {name: path for each in answers for name, path in each.items()}

    @functools.cached_property
    def unix_peers(self) -> dict[str, list[str]]:
        return possible_peers(self.unix, self.called)


class Survey:
    """One pass over every descriptor on the machine, made when it is first needed."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._pids = [pid for pid in pids if pid != os.getpid()]
        self._networks: dict[str | None, _Network] = {}

    @functools.cached_property
    def _holders(self) -> _Holders:
        holders = defaultdict(list)
        for pid in self._pids:
            for fd, target in procfs.descriptors(pid).items():
                holders[target].append((pid, fd))
        return dict(holders)

    @functools.cached_property
    def _paths_by_last_name(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for target in self._holders:
            if target.startswith("/"):
                paths[os.path.basename(target)].append(target)
        return dict(paths)

    @functools.cached_property
    def _unix(self) -> dict[str, sockets.UnixSocket]:
        return sockets.unix_sockets()

    def _network(self, pid: int) -> _Network:
        if (namespace := procfs.namespace(pid, "net")) not in self._networks:
            self._networks[namespace] = _Network(pid, self._holders)
        return self._networks[namespace]

    @functools.cached_property
    def _all_networks(self) -> set[_Network]:
        names = (name for name in self._holders if name.startswith("socket:"))
        return set(map(self._network, self._owners(names)))

    def _owners(self, names: Iterable[str | None]) -> tuple[int, ...]:
        return tuple(
            sorted({pid for name in names for pid, _ in self._holders.get(name or "", ())})
        )

    def resource(self, pid: int, name: str, *, may_touch: bool = False) -> Resource:
        """Without `may_touch` no file system is asked, and a file gets no age."""
        if name.startswith("socket:"):
            return self._socket(pid, name)
        if name.startswith(FROM_THE_HOST):
            return self._from_the_host(pid, name)
        is_file = name.startswith("/")
        file, age = _look_up(pid, name) if may_touch and is_file else (None, None)
        own = (_identity(each) for each in self._holders.get(name, ()) if each[0] == pid)
        file = next(own, file) if is_file else None
        held = self._descriptors_of(pid, name, file) if is_file else self._holders.get(name, [])
        readers, writers, lockers = set(), set(), set()
        for holder, fd in held:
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
            readers = self._masters(name, file)
        if age is not None and not lockers:
            lockers = self._named_in(pid, name, age)
        hides_locks = may_touch and is_file and not os.path.exists("/proc/locks")
        return Resource(
            pid=pid,
            name=name,
            readers=tuple(sorted(readers)),
            writers=tuple(sorted(writers)),
            lockers=tuple(sorted(lockers)),
            openers=tuple(sorted(holder for holder, _ in held)) if hides_locks else (),
            age=age,
        )

    def _from_the_host(self, pid: int, name: str) -> Resource:
        """Its other end is out of sight. At a terminal, a prompt's answer is still missing."""
        for holder, fd in self._holders.get(name, ()):
            with contextlib.suppress(OSError):
                if S_ISCHR(os.stat(f"/proc/{holder}/fd/{fd}").st_mode):
                    return Resource(pid=pid, name=name, writers=self._owners([name]))
        return Resource(pid=pid, name=name)

    def _descriptors_of(self, pid: int, path: str, file: _File | None) -> list[_Descriptor]:
        """Containers have different files at one path, and one shared file at different paths."""
        if file is None:
            return [each for each in self._holders.get(path, ()) if _share_files(pid, each[0])]
        paths = self._paths_by_last_name.get(os.path.basename(path), ())
        return [each for path in paths for each in self._holders[path] if _identity(each) == file]

    def _masters(self, terminal: str, file: _File | None) -> set[int]:
        """Each container numbers its terminals from 0, and a runtime holds them from outside."""
        index, found = terminal.removeprefix("/dev/pts/").encode(), set()
        # gVisor does not number the masters, so only a lone holder is known.
        is_alone = index.isdigit() and len(self._owners(_MASTERS)) == 1
        for holder, fd in (each for name in _MASTERS for each in self._holders.get(name, ())):
            number = procfs.field(procfs.read(f"/proc/{holder}/fdinfo/{fd}"), b"tty-index")
            if number == index or (is_alone and not number):
                master = _identity((holder, fd))
                is_beside = master and file and master[1:] == file[1:]
                if is_beside or jobfiles.identity(f"/proc/{holder}/root{terminal}") == file:
                    found.add(holder)
        return found

    def _named_in(self, pid: int, path: str, age: float) -> set[int]:
        """The live process whose pid a lock file holds, if it is old enough to have written it."""
        match = _PID_IN_LOCK_FILE.match(jobfiles.read_file(pid, path, 32) or b"")
        if not match or (number := int(match[1])) <= 1:
            return set()
        named: Iterable[int] = [number]
        if not procfs.share_namespace(pid, os.getpid(), "pid"):
            neighbours = (p for p in self._pids if procfs.share_namespace(pid, p, "pid"))
            named = (p for p in neighbours if procfs.inner_pid(p) == number)
        return {
            stat.pid
            for stat in filter(None, map(procfs.stat, named))
            if not (stat.exited or stat.is_kernel_thread)
            and procfs.age_seconds(stat.start) >= age - 1
        }

    def _is_stream(self, name: str) -> bool:
        """For a socket in no table of ours, such as one that was made outside the container."""
        for pid, fd in self._holders.get(name, ()):
            with contextlib.suppress(OSError):
                protocol = os.getxattr(f"/proc/{pid}/fd/{fd}", "system.sockprotoname")
                return protocol.startswith((b"TCP", b"UNIX"))
        return False

    def _socket(self, pid: int, name: str) -> Resource:
        network = self._network(pid)
        if tcp := network.sockets.get(name):
            if tcp.listening:
                address = sockets.format_endpoint(tcp.local)
                return Resource(pid=pid, name=name, address=address, listening=True)
            return self._connection(pid, name, tcp.remote, tcp.local)
        if unix := self._unix.get(name):
            table, others = self._unix, [unix.peer or ""]
        elif unix := network.unix.get(name):
            table, others = network.unix, network.unix_peers.get(name, [])
        else:
            return Resource(pid=pid, name=name, connected=self._is_stream(name))
        paths = {table[other].path for other in others if other in table}
        peers = self._owners(others)
        return Resource(
            pid=pid,
            name=name,
            readers=peers,
            writers=peers,
            address=unix.path or (paths.pop() if len(paths) == 1 else None),
            listening=unix.listening,
            connected=unix.connected,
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
        elif local and not peers:
            peers = self._owners(each.by_ends.get((remote, local)) for each in self._all_networks)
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
            peers = self._owners(n for n, s in self._network(pid).unix.items() if s.path == address)
            return Resource(pid=pid, name=address, readers=peers, writers=peers, address=address)
        return self._connection(pid, address, endpoint, None)


def _identity(descriptor: _Descriptor) -> _File | None:
    return jobfiles.identity("/proc/{}/fd/{}".format(*descriptor))


def _share_files(pid: int, other: int) -> bool:
    return jobfiles.identity(f"/proc/{pid}/root") == jobfiles.identity(f"/proc/{other}/root")


def _look_up(pid: int, path: str) -> tuple[_File | None, float | None]:
    """Which file it is, and its age."""
    try:
        handle = jobfiles.locate(pid, path)
    except OSError:
        return None, None
    try:
        return _identity((os.getpid(), handle)), max(time.time() - os.fstat(handle).st_mtime, 0)
    finally:
        os.close(handle)
