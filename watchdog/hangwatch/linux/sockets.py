"""Sockets' peers and TCP byte counts. `send` and `recv` do not show in /proc/PID/io."""

import ipaddress
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from hangwatch.linux import procfs

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_DONE, _ERROR = 3, 2
_TCP_INFO, _UNIX_NAME, _UNIX_PEER = 2, 0, 2
_BYTES_ACKED_OFFSET = 120
_TIME_WAIT, _LISTEN = 6, 10
_ALL_STATES = 0xFFF
_MAX_TABLE_BYTES = 16 << 20

Endpoint = tuple[bytes, int]


class TcpSocket(NamedTuple):
    local: Endpoint
    remote: Endpoint
    listening: bool
    moved_bytes: int = 0


class UnixSocket(NamedTuple):
    path: str | None
    peer: str | None
    listening: bool


def socket_name(inode: int | str) -> str:
    return f"socket:[{inode}]"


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
            counts = attributes.get(_TCP_INFO, b"")[_BYTES_ACKED_OFFSET:].ljust(16, b"\0")
            found[socket_name(struct.unpack_from("I", header, 68)[0])] = TcpSocket(
                local=_endpoint(header[8 : 8 + size], local_port),
                remote=_endpoint(header[24 : 24 + size], remote_port),
                listening=header[1] == _LISTEN,
                moved_bytes=sum(struct.unpack_from("QQ", counts)),
            )
    return found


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


def unix_sockets() -> dict[str, UnixSocket]:
    found = {}
    request = struct.pack("BxxxIII8x", socket.AF_UNIX, _ALL_STATES, 0, 0b101)
    try:
        answers = list(_dump(request, 16))
    except OSError:
        return {}
    for header, attributes in answers:
        path, peer = attributes.get(_UNIX_NAME), attributes.get(_UNIX_PEER)
        found[socket_name(struct.unpack_from("I", header, 4)[0])] = UnixSocket(
            path=procfs.decode(path.strip(b"\0")) if path else None,
            peer=socket_name(struct.unpack("I", peer)[0]) if peer else None,
            listening=header[2] == _LISTEN,
        )
    return found


def interface_bytes(pid: int) -> int:
    """All the traffic of `pid`'s network namespace, for where sockets cannot be told apart."""
    lines = procfs.read(f"/proc/{pid}/net/dev", 1 << 16).splitlines()[2:]
    rows = (line.rpartition(b":")[2].split() for line in lines)
    return sum(int(row[0]) + int(row[8]) for row in rows if len(row) > 8)
