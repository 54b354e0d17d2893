"""A process's TCP traffic with others. `send` and `recv` do not show in /proc/PID/io."""

import os
import time
from collections.abc import Callable

from hangwatch.linux import procfs, sockets
from hangwatch.linux.borrowed import ask_sockets
from hangwatch.linux.sockets import Load, TcpSocket

TcpCounters = Callable[[], dict[str, TcpSocket] | None]

# An interface adds up everybody's chatter, which must not pass for one large transfer.
_PACKETS_PER_MOVE = 4
_RELISTING_SECONDS = 30.0


def _to_others(own: dict[str, TcpSocket]) -> dict[str, TcpSocket]:
    ends = {(s.local, s.remote) for s in own.values()}
    return {name: s for name, s in own.items() if (s.remote, s.local) not in ends}


def _interfaces(pid: int, held: dict[int, str]) -> set[str]:
    """Those that its TCP sockets may use."""
    table = sockets.tcp_sockets(pid)
    used = set()
    for own in _to_others({name: table[name] for name in table.keys() & held.values()}).values():
        if own.listening or own.is_here:
            used.add(sockets.LOOPBACK)
        if not own.is_here:
            used.add(sockets.OTHER_INTERFACES)
    return used


class Traffic:
    """`moves` is how often a connection was found to have carried some of the `size` bytes.

    Where sockets have no counts, a process is given all that went through its interfaces.
    """

    def __init__(self, pid: int) -> None:
        self.size = self.moves = 0
        self._pid = pid
        self._sockets: dict[str, int] = {}
        self._loads: dict[str, Load] = {}
        self._is_connected: dict[str, bool] = {}
        self._listed_at = 0.0
        self._may_have_counts = True

    def _connected(self, held: dict[int, str]) -> dict[int, str]:
        """Never a listener: if the job closed one while we held it, its port would stay taken."""
        is_stale = time.monotonic() - self._listed_at > _RELISTING_SECONDS
        if is_stale or not self._is_connected.keys() >= {*held.values()}:
            table, self._listed_at = sockets.tcp_sockets(self._pid), time.monotonic()
            self._is_connected = {n: n in table and not table[n].listening for n in held.values()}
        return {fd: name for fd, name in held.items() if self._is_connected[name]}

    def _counted(self, held: dict[int, str], tcp: TcpCounters) -> dict[str, TcpSocket] | None:
        """Its TCP sockets with their byte counts; None if those cannot be had."""
        if procfs.share_namespace(self._pid, os.getpid(), "net") and (table := tcp()) is not None:
            return {name: table[name] for name in table.keys() & held.values()}
        if not self._may_have_counts or not (connected := self._connected(held)):
            return None
        answers = ask_sockets(self._pid, connected, sockets.describe_tcp)
        own = {name: answer for name, answer in answers.items() if answer}
        self._may_have_counts = not own or any(each.has_counts for each in own.values())
        return own if answers and self._may_have_counts else None

    def count(self, descriptors: dict[int, str], tcp: TcpCounters, *, is_behind: bool) -> None:
        """What moved while the count `is_behind` is not recent, and must not pass for it."""
        held = {fd: name for fd, name in descriptors.items() if name.startswith("socket:")}
        own = self._counted(held, tcp) if held else {}
        counts = {name: s.moved_bytes for name, s in _to_others(own or {}).items()}
        loads = sockets.interface_loads(self._pid) if own is None else {}
        if not is_behind:
            for name, count in counts.items():
                self._add(count - self._sockets.get(name, 0), 1)
            changed = {name for name, load in loads.items() if self._loads.get(name, load) != load}
            for name in changed and changed & _interfaces(self._pid, held):
                now, before = loads[name], self._loads[name]
                self._add(
                    now.size - before.size, (now.packets - before.packets) // _PACKETS_PER_MOVE
                )
        self._sockets, self._loads = counts, loads

    def _add(self, size: int, moves: int) -> None:
        if size > 0:
            self.size, self.moves = self.size + size, self.moves + max(moves, 1)
