"""Endpoints as users write them, checked before ZeroMQ sees them."""

import ipaddress
import os
import re
from dataclasses import dataclass
from pathlib import Path

from hangwatch.errors import HangwatchError
from hangwatch.text import shorten

AGENT_ENDPOINT = "ipc:///run/hangwatch/incidents.sock"
MAX_IPC_PATH_BYTES = 107

_TCP = re.compile(r"tcp://(?:\[([\w:.%]+)\]|([\w.-]+|\*)):(\d{1,5}|\*)", re.ASCII)


@dataclass(frozen=True)
class Ipc:
    path: Path

    def __str__(self) -> str:
        return f"ipc://{self.path}"


@dataclass(frozen=True)
class Tcp:
    """Port 0 asks for any free one."""

    host: str
    port: int

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    @property
    def is_loopback(self) -> bool:
        """Names are not looked up: they could resolve to something else by the time of use."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    def __str__(self) -> str:
        host = f"[{self.host}]" if self.is_ipv6 else self.host
        return f"tcp://{host}:{self.port or '*'}"


def parse_endpoint(text: str) -> Ipc | Tcp:
    def bad(reason: str) -> HangwatchError:
        return HangwatchError(f"bad endpoint {shorten(text, 200)!r}: {reason}")

    if text.startswith("ipc://"):
        path = text.removeprefix("ipc://")
        if path.startswith("@"):
            raise bad("an abstract socket has no permissions; give a file's path")
        if path in ("", "*") or not path.isprintable():
            raise bad("expected a file's path after ipc://")
        if (size := len(os.fsencode(path))) > MAX_IPC_PATH_BYTES:
            raise bad(f"the path is too long ({size} bytes; the limit is {MAX_IPC_PATH_BYTES})")
        return Ipc(Path(path))
    if not (match := _TCP.fullmatch(text)):
        raise bad("expected ipc://PATH or tcp://HOST:PORT")
    host = match[1] or match[2]
    port = 0 if match[3] == "*" else int(match[3])
    if port > 65535:
        raise bad("the highest port is 65535")
    return Tcp("127.0.0.1" if host.lower() in ("localhost", "lo") else host, port)
