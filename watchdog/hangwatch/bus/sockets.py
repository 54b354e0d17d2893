"""Sockets of any type, bound or connected under one set of rules.

ipc is guarded by the file's mode. TCP uses CURVE whenever keys are given, and needs them beyond
loopback. Frames have a size limit, and closing never waits for long.
"""

import os
import socket
from collections.abc import Mapping
from pathlib import Path

import zmq

from hangwatch.bus.endpoints import Ipc, Tcp, parse_endpoint
from hangwatch.bus.gate import Gate
from hangwatch.bus.ipc import OwnedSocket
from hangwatch.bus.keys import AllowList, client_keys, server_keys
from hangwatch.errors import HangwatchError

Context = zmq.Context[zmq.Socket[bytes]]
Socket = zmq.Socket[bytes]

# Notice within a minute that a peer has gone without a word. Unlike ZMTP heartbeats, the kernel
# answers these for a peer that is only stopped.
_KEEPALIVE: dict[int, int] = {
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 30,
    zmq.TCP_KEEPALIVE_INTVL: 10,
    zmq.TCP_KEEPALIVE_CNT: 3,
}


def _new_socket(
    context: Context, kind: int, address: Ipc | Tcp, max_bytes: int, options: Mapping[int, int]
) -> Socket:
    new = context.socket(kind)
    new.linger = 0
    new.maxmsgsize = max_bytes
    new.ipv6 = isinstance(address, Tcp) and address.is_ipv6
    for option, value in {**_KEEPALIVE, **options}.items():
        new.set(option, value)
    return new


def _curve_folder(address: Ipc | Tcp, keys: Path | None, remedy: str) -> Path | None:
    if isinstance(address, Ipc):
        return None
    if keys is None and not address.is_loopback:
        raise HangwatchError(f"{address} is beyond loopback, so it needs CURVE keys: {remedy}")
    if keys is not None and not zmq.has("curve"):
        raise HangwatchError("this libzmq was built without CURVE; install pyzmq's own wheel")
    return keys


def _bindable(address: Tcp) -> Tcp:
    """libzmq binds to addresses and interfaces, but not to host names."""
    interfaces = (name for _, name in socket.if_nameindex())
    if address.is_ipv6 or address.host in ("*", *interfaces):
        return address
    try:
        return Tcp(socket.gethostbyname(address.host), address.port)
    except UnicodeError:
        raise HangwatchError(f"cannot bind {address}: that is not a host's name") from None


class Listener:
    """A bound `socket`, in a context of its own. `endpoint` has the port that `*` became.

    libzmq disconnects a peer that sends a frame of more than `max_bytes`. Under CURVE, a frame's
    "User-Id" property is the sender's name in the allow-list.
    """

    def __init__(
        self,
        kind: int,
        endpoint: str,
        keys: Path | None,
        *,
        max_bytes: int,
        options: Mapping[int, int] | None = None,
    ) -> None:
        address = parse_endpoint(endpoint)
        keys = _curve_folder(address, keys, "run `hangwatch keygen DIR` and add --keys DIR")
        self._owned: OwnedSocket | None = None
        self._gate: Gate | None = None
        self._context: Context = zmq.Context()
        self.socket = _new_socket(self._context, kind, address, max_bytes, options or {})
        try:
            if keys is not None:
                self.socket.curve_secretkey = server_keys(keys).secret
                self.socket.curve_server = True
                self._gate = Gate(self._context, AllowList(keys))
            self._bind(address)
        except (OSError, zmq.ZMQError) as error:
            self.close()
            is_zmq = isinstance(error, zmq.ZMQError)
            reason = zmq.strerror(error.errno or 0) if is_zmq else error.strerror
            raise HangwatchError(f"cannot bind {address}: {reason}") from None
        except HangwatchError:
            self.close()
            raise
        self.endpoint = self.socket.get_string(zmq.LAST_ENDPOINT)

    def _bind(self, address: Ipc | Tcp) -> None:
        if isinstance(address, Tcp):
            self.socket.bind(str(_bindable(address)))
            return
        if not os.path.lexists(address.path.parent):
            raise HangwatchError(f"cannot bind {address}: there is no folder {address.path.parent}")
        self._owned = OwnedSocket(address.path)
        self.socket.set(zmq.USE_FD, self._owned.socket.detach())
        self.socket.bind(str(address))

    @property
    def refused(self) -> int:
        """Connections whose key was not in the allow-list."""
        return self._gate.refused if self._gate else 0

    def close(self, linger: float = 0.0) -> None:
        """Give unsent messages at most `linger` seconds."""
        if self._owned:
            self._owned.unlink()
            self._owned = None
        self.socket.close(linger=round(linger * 1000))
        self._context.term()


class Dialer:
    """Makes sockets for one endpoint, which is checked, with the keys, when this is made."""

    def __init__(self, endpoint: str, keys: Path | None, *, max_bytes: int) -> None:
        self.address = address = parse_endpoint(endpoint)
        self._max_bytes = max_bytes
        if isinstance(address, Tcp) and (address.host == "*" or not address.port):
            raise HangwatchError(f"cannot connect to {address}: give the host and the port")
        remedy = "run `hangwatch keygen DIR NAME` on the server and give --keys DIR/clients/NAME"
        keys = _curve_folder(address, keys, remedy)
        self._keys = client_keys(keys) if keys else None

    def socket(self, context: Context, kind: int) -> Socket:
        """Not yet connected, so that options and a monitor can be set."""
        new = _new_socket(context, kind, self.address, self._max_bytes, {})
        if self._keys:
            (new.curve_publickey, new.curve_secretkey), new.curve_serverkey = self._keys
        return new

    def connect(self, new: Socket) -> None:
        """Returns at once: libzmq keeps trying until something listens."""
        try:
            new.connect(str(self.address))
        except zmq.ZMQError as error:
            new.close()
            reason = zmq.strerror(error.errno or 0)
            raise HangwatchError(f"cannot connect to {self.address}: {reason}") from None
