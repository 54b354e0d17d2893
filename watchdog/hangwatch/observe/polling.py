"""What a thread that sleeps in a loop keeps trying."""

import contextlib
import errno
import sys
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import get_args

import msgspec

import hangwatch
from hangwatch.libraries.watchers import TRACER_ARGUMENTS
from hangwatch.linux.tools import run_tool
from hangwatch.observe.model import Probe, ProbeKind, Trace

TRACE_SECONDS = 1.5
MAX_PROBES = 32

_PROBES: tuple[ProbeKind, ...] = get_args(ProbeKind)
# Libraries look at these by the way, and /proc has other names at each look.
_SYSTEM_FOLDERS = ("/etc/", "/proc/", "/sys/")

_decode_fact = msgspec.json.Decoder(tuple[str, str, int]).decode


def parse_trace(pid: int, tid: int, output: bytes) -> Trace:
    facts: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
    for line in output.splitlines():
        with contextlib.suppress(msgspec.MsgspecError, UnicodeDecodeError):
            kind, target, result = _decode_fact(line)
            facts[kind].append((target, result))

    def digests(kind: str) -> tuple[int, ...]:
        return tuple(int(text) for text, result in facts[kind] if result >= 0 and text.isdecimal())

    moved = sum(max(size, 0) for _, size in facts["sent"] + facts["received"])
    tries = Counter(
        # A connection that is still in progress has worked only if bytes followed.
        (kind, target, result >= 0 or (result == -errno.EINPROGRESS and moved > 0))
        for kind in _PROBES
        for target, result in facts[kind]
    )
    opened = {target for target, _ in facts["path"]}
    # A temporary file that cannot be made has a new name at each try.
    unmade = {path for path, result in facts["created"] if result < 0 and result != -errno.EEXIST}
    visited = sorted(path for path in opened - unmade if not path.startswith(_SYSTEM_FOLDERS))
    return Trace(
        pid=pid,
        tid=tid,
        probes=tuple(
            Probe(kind=kind, target=target, succeeded=succeeded, count=count)
            for (kind, target, succeeded), count in tries.most_common(MAX_PROBES)
        ),
        socket_bytes=moved,
        streamed_bytes=sum(max(size, 0) for file, size in facts["read"] if file not in opened),
        sent=digests("sent"),
        visited=tuple(zlib.crc32(path.encode()) for path in visited),
        changed=digests("changed"),
        complaints=digests("waiting"),
        writes_more=bool(facts["write"]),
    )


def trace_thread(pid: int, tid: int) -> Trace:
    """An empty trace if tracing is not allowed."""
    source_root = str(Path(hangwatch.__file__).parent.parent)
    arguments = [str(tid), str(TRACE_SECONDS), source_root]
    try:
        # The tracer ends itself by an alarm, so it needs no guard of ours.
        command = [sys.executable, *TRACER_ARGUMENTS, *arguments]
        return parse_trace(pid, tid, run_tool(command, TRACE_SECONDS + 5, pauses=False).output)
    except OSError:
        return Trace(pid=pid, tid=tid)
