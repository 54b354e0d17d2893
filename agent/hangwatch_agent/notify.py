"""systemd's notification protocol: readiness, status and the watchdog."""

import contextlib
import os
import socket
import time


class Notifier:
    """Does nothing unless systemd started us."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        period = os.environ.get("WATCHDOG_USEC", "")
        is_ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self.feed_interval = int(period) / 4e6 if is_ours and period.isdecimal() else 0.0
        self._fed_at = 0.0

    def send(self, *lines: str) -> None:
        if self._address:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, kind) as sender:
                sender.sendto("\n".join(lines).encode(), self._address)

    def feed_watchdog(self) -> None:
        if self.feed_interval and time.monotonic() - self._fed_at >= self.feed_interval:
            self._fed_at = time.monotonic()
            self.send("WATCHDOG=1")
