"""The kernel's tables of sockets and interfaces."""

import ipaddress
import os
import re
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from hangwatch.linux import procfs

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_DONE, _ERROR = 3, 2
_TCP_INFO, _UNIX_NAME, _UNIX_PEER, _UNIX_CALLERS = 2, 0, 2, 3
# From tcp_info: bytes acknowledged and received, and segments out and in.
_COUNTS = struct.Struct("120xQQII")
_TIME_WAIT, _LISTEN = 6, 10
_ACCEPTS, _CONNECTED = 0x10000, 3
# IP's and TCP's, with timestamps.
_HEADER_BYTES = 52
_ALL_STATES = 0xFFF
_MAX_TABLE_BYTES = 16 << 20
_UNIX_ROW = re.compile(rb"\w+: \w+ \w+ ([0-9A-F]{8}) \w+ ([0-9A-F]{2}) +(\d{1,20})(?: (.*))?")

LOOPBACK, OTHER_INTERFACES = "lo", "others"

Endpoint = tuple[bytes, int]


class TcpSocket(NamedTuple):
    local: Endpoint
    remote: Endpoint
    listening: bool
    moved_bytes: int = 0
    has_counts: bool = False

    @property
    def is_here(self) -> bool:
        """Whether its peers are in its own network namespace."""
        host = self.local[0] if self.listening else self.remote[0]
        return ipaddress.ip_address(host).is_loopback or (
            any(host) and self.local[0] == self.remote[0]
        )


class UnixSocket(NamedTuple):
    path: str | None
    peer: str | None
    listening: bool
    connected: bool


class Load(NamedTuple):
    """What interfaces have carried, without the packets' headers."""

    size: int = 0
    packets: int = 0


def socket_name(inode: int | str) -> str:
    return f"socket:[{inode}]"


def inode_of(name: str) -> int:
    return int(name.removeprefix("socket:[")[:-1])


def _endpoint(host: bytes, port: int) -> Endpoint:
    """The two ends of one connection may spell an IPv4 address differently."""
    return host.removeprefix(bytes(10) + b"\xff\xff"), port


def format_endpoint(endpoint: Endpoint) -> str:
    host = ipaddress.ip_address(endpoint[0])
    return f"[{host}]:{endpoint[1]}" if host.version == 6 else f"{host}:{endpoint[1]}"


def _dump(request: bytes, header_size: int) -> Iterator[tuple[bytes, dict[int, bytes]]]:
    """Each answer's fixed header and its attributes; OSError where the kernel refuses."""
    header = struct.pack("IHHII", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as netlink:
        netlink.settimeout(2)
        netlink.send(header + request)
        while data := netlink.recv(1 << 16):
            at = 0
            while at < len(data):
                length, kind, status = struct.unpack_from("IH10xi", data, at)
                if kind in (_DONE, _ERROR):
                    if status < 0:
                        raise OSError(-status, "sock_diag")
                    return
                body = data[at + 16 : at + length]
                yield body[:header_size], _attributes(body[header_size:])
                at += (length + 3) & ~3


def _attributes(data: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while at + 4 <= len(data):
        length, kind = struct.unpack_from("HH", data, at)
        found[kind] = data[at + 4 : at + length]
        at += max((length + 3) & ~3, 4)
    return found


def tcp_counters() -> dict[str, TcpSocket] | None:
    """The TCP sockets of our own network namespace; None if the kernel will not list them."""
    found: dict[str, TcpSocket] = {}
    states = _ALL_STATES & ~(1 << _TIME_WAIT)
    for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        request = struct.pack("BBBxI48x", family, socket.IPPROTO_TCP, 1 << _TCP_INFO - 1, states)
        try:
            answers = list(_dump(request, 72))
        except OSError:
            return found if family == socket.AF_INET6 else None
        for header, attributes in answers:
            local_port, remote_port = struct.unpack_from("!HH", header, 4)
            found[socket_name(struct.unpack_from("I", header, 68)[0])] = TcpSocket(
                local=_endpoint(header[8 : 8 + size], local_port),
                remote=_endpoint(header[24 : 24 + size], remote_port),
                listening=header[1] == _LISTEN,
                moved_bytes=sum(_counts(attributes.get(_TCP_INFO, b""))[:2]),
                has_counts=True,
            )
    return found


def _counts(info: bytes) -> tuple[int, ...]:
    return _COUNTS.unpack_from(info.ljust(_COUNTS.size, b"\0"))


def describe_tcp(own: socket.socket) -> TcpSocket | None:
    """None for a socket of another kind, or one that is not connected."""
    if own.family not in (socket.AF_INET, socket.AF_INET6) or own.proto != socket.IPPROTO_TCP:
        return None
    try:
        ends = own.getsockname(), own.getpeername()
    except OSError:
        return None
    local, remote = (_endpoint(ipaddress.ip_address(end[0]).packed, end[1]) for end in ends)
    counts = _counts(own.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _COUNTS.size))
    # A connection begins with segments, so a kernel that shows none counts nothing.
    return TcpSocket(local, remote, False, sum(counts[:2]), has_counts=any(counts))


def _parse_endpoint(text: bytes) -> Endpoint:
    host, _, port = text.partition(b":")
    words = [int(host[at : at + 8], 16) for at in range(0, len(host), 8)]
    return _endpoint(struct.pack(f"{len(words)}I", *words), int(port, 16))


def tcp_sockets(pid: int) -> dict[str, TcpSocket]:
    """The TCP sockets of `pid`'s network namespace, without byte counts."""
    found = {}
    for table in ("tcp", "tcp6"):
        for line in procfs.read(f"/proc/{pid}/net/{table}", _MAX_TABLE_BYTES).splitlines()[1:]:
            if len(row := line.split()) > 10 and row[9] != b"0":
                found[socket_name(int(row[9]))] = TcpSocket(
                    _parse_endpoint(row[1]), _parse_endpoint(row[2]), int(row[3], 16) == _LISTEN
                )
    return found


def _unix_path(address: bytes) -> str:
    return procfs.decode(address.strip(b"\0"))


def called_path(own: socket.socket) -> str:
    """The address of a Unix socket's peer."""
    return _unix_path(os.fsencode(own.getpeername()))


def unix_sockets() -> dict[str, UnixSocket]:
    """Those of our own network namespace, with their peers; none if the kernel will not say.

    Until a client is accepted, its peer is the listener.
    """
    found, listeners = {}, {}
    shown = sum(1 << attribute for attribute in (_UNIX_NAME, _UNIX_PEER, _UNIX_CALLERS))
    request = struct.pack("BxxxIII8x", socket.AF_UNIX, _ALL_STATES, 0, shown)
    try:
        answers = list(_dump(request, 16))
    except OSError:
        return {}
    for header, attributes in answers:
        path, peer = attributes.get(_UNIX_NAME), attributes.get(_UNIX_PEER)
        name = socket_name(struct.unpack_from("I", header, 4)[0])
        for (caller,) in struct.iter_unpack("I", attributes.get(_UNIX_CALLERS, b"")):
            listeners[socket_name(caller)] = name
        found[name] = UnixSocket(
            path=_unix_path(path) if path else None,
            peer=socket_name(struct.unpack("I", peer)[0]) if peer else None,
            listening=header[2] == _LISTEN,
            # One that nobody has accepted yet has a peer with no inode.
            connected=any(peer or b""),
        )
    return {name: own._replace(peer=listeners.get(name, own.peer)) for name, own in found.items()}


def listed_unix_sockets(pid: int) -> dict[str, UnixSocket]:
    """Those of `pid`'s network namespace, without their peers."""
    found = {}
    for line in procfs.read(f"/proc/{pid}/net/unix", _MAX_TABLE_BYTES).split(b"\n")[1:]:
        if (row := _UNIX_ROW.fullmatch(line)) and int(row[3]):
            found[socket_name(int(row[3]))] = UnixSocket(
                path=procfs.decode(row[4].removeprefix(b"@")) if row[4] else None,
                peer=None,
                listening=bool(int(row[1], 16) & _ACCEPTS),
                connected=int(row[2], 16) == _CONNECTED,
            )
    return found


def interface_loads(pid: int) -> dict[str, Load]:
    """All the traffic of `pid`'s network namespace, for where sockets cannot be told apart."""
    loads = {LOOPBACK: Load(), OTHER_INTERFACES: Load()}
    for line in procfs.read(f"/proc/{pid}/net/dev", 1 << 16).splitlines()[2:]:
        name, _, numbers = line.rpartition(b":")
        if len(row := list(map(int, numbers.split()))) > 9:
            # Loopback sends what it receives.
            kind, ways = (LOOPBACK, [0]) if name.strip() == b"lo" else (OTHER_INTERFACES, [0, 8])
            packets = sum(row[at + 1] for at in ways)
            size = sum(row[at] for at in ways) - _HEADER_BYTES * packets
            loads[kind] = Load(loads[kind].size + size, loads[kind].packets + packets)
    return loads
