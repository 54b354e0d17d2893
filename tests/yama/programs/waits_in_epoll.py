"""A healthy job that calls epoll_wait as C does, with no retry: once for long, and then often."""

import ctypes
import os
import select
import time

import marks

CASE = {"finished": 2}
QUIET_SECONDS = 20

libc, epoll = ctypes.CDLL(None, use_errno=True), select.epoll()
for milliseconds in (QUIET_SECONDS * 1000, 50):
    end = time.monotonic() + QUIET_SECONDS
    while time.monotonic() < end and not os.path.exists("stop"):
        if libc.epoll_wait(epoll.fileno(), ctypes.create_string_buffer(16), 1, milliseconds) < 0:
            raise SystemExit(f"epoll_wait: {os.strerror(ctypes.get_errno())}")
    marks.finished()
