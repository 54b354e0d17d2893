"""What a thread that sleeps in a loop keeps trying."""

import errno
import sys
from collections import Counter
from pathlib import Path
from typing import Literal

import msgspec

import hangwatch
from hangwatch.observe.model import Probe, Trace
from hangwatch.observe.tools import run_tool

TRACE_SECONDS = 1.5
MAX_PROBES = 32
_START = """
import sys
sys.path.insert(0, sys.argv.pop())
from hangwatch.observe.tracer import main
main()
"""

_decode_call = msgspec.json.Decoder(
    tuple[
        Literal["path", "lock", "address", "child", "transfer", "read", "write", "waiting"],
        str,
        int,
    ]
).decode


def parse_trace(pid: int, tid: int, output: bytes) -> Trace:
    calls = []
    for line in output.splitlines():
        try:
            calls.append(_decode_call(line))
        except (msgspec.MsgspecError, UnicodeDecodeError):
            continue
    moved = sum(max(result, 0) for kind, _, result in calls if kind == "transfer")
    tries = Counter(
        # A connection that is still in progress has worked only if bytes followed.
        (kind, target, result >= 0 or (result == -errno.EINPROGRESS and moved > 0))
        for kind, target, result in calls
        if kind == "path" or kind == "lock" or kind == "address" or kind == "child"
    )
    opened = {target for kind, target, _ in calls if kind == "path"}
    streamed = sum(
        max(n, 0) for kind, target, n in calls if kind == "read" and target not in opened
    )
    probes = (
        Probe(kind=kind, target=target, succeeded=succeeded, count=count)
        for (kind, target, succeeded), count in tries.most_common(MAX_PROBES)
    )
    return Trace(
        pid=pid,
        tid=tid,
        probes=tuple(probes),
        socket_bytes=moved,
        streamed_bytes=streamed,
        says_it_waits=any(kind == "waiting" for kind, _, _ in calls),
        writes_more=any(kind == "write" for kind, _, _ in calls),
    )


def trace_thread(pid: int, tid: int) -> Trace:
    """An empty trace if tracing is not allowed."""
    source_root = str(Path(hangwatch.__file__).parent.parent)
    arguments = [str(tid), str(TRACE_SECONDS), source_root]
    try:
        # The tracer ends itself by an alarm, so it needs no guard of ours.
        command = [sys.executable, "-I", "-S", "-B", "-c", _START, *arguments]
        return parse_trace(pid, tid, run_tool(command, TRACE_SECONDS + 5, pauses=False).output)
    except OSError:
        return Trace(pid=pid, tid=tid)
