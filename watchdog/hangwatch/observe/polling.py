"""What a thread that sleeps in a loop keeps trying."""

import contextlib
import errno
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import get_args

import msgspec

from hangwatch.cpython.digests import keyed
from hangwatch.libraries.watchers import TRACER
from hangwatch.linux import tracer
from hangwatch.linux.model import Manner
from hangwatch.linux.tracing import run_tracing
from hangwatch.observe.model import Line, Probe, ProbeKind, Trace
from hangwatch.sameness import without_numbers, without_times
from hangwatch.text import shorten

TRACE_SECONDS = 1.5
MAX_PROBES = 32
MAX_LINES = 16
STREAMS = {"stdout": 1, "stderr": 2}

_PROBES: tuple[ProbeKind, ...] = get_args(ProbeKind)
# Libraries look at these by the way, and /proc has other names at each look.
_SYSTEM_FOLDERS = ("/etc/", "/proc/", "/sys/")

_decode_fact = msgspec.json.Decoder(tuple[str, str, int]).decode


def _printed(text: str, *, is_shown: bool) -> Line:
    data = text.encode(errors="replace")
    return Line(
        digest=keyed(without_times(data)),
        wording=keyed(without_numbers(data)),
        is_output=True,
        text=shorten(text.strip(), 200) if is_shown else None,
    )


def _logged(checksums: str) -> Line:
    digest, _, wording = checksums.encode().partition(b" ")
    return Line(digest=keyed(digest), wording=keyed(wording))


def _output_lines(writes: list[tuple[str, int]], *, is_shown: bool) -> list[Line]:
    """An unbuffered `print` makes one write for each of its arguments."""
    lines = filter(str.strip, "".join(text for text, _ in writes).splitlines())
    return [_printed(line, is_shown=is_shown) for line in list(lines)[-MAX_LINES:]]


def parse_trace(pid: int, tid: int, output: bytes, shown: Collection[str] = ()) -> Trace:
    facts: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
    for line in output.splitlines():
        with contextlib.suppress(msgspec.MsgspecError, UnicodeDecodeError):
            kind, target, result = _decode_fact(line)
            facts[kind].append((target, result))

    def digests(kind: str) -> tuple[int, ...]:
        done = (text for text, result in facts[kind] if result >= 0)
        return tuple(keyed(word.encode()) for text in done for word in text.split())

    moved = sum(max(size, 0) for _, size in facts["sent"] + facts["received"])
    tries = Counter(
        # A connection that is still in progress has worked only if bytes followed.
        (kind, target, result >= 0 or (result == -errno.EINPROGRESS and moved > 0))
        for kind in _PROBES
        for target, result in facts[kind]
    )
    accepted = facts.pop("accepted", ())
    opened = {target for target, _ in facts["path"]}
    # A temporary file that cannot be made has a new name at each try.
    unmade = {path for path, result in facts["created"] if result < 0 and result != -errno.EEXIST}
    taken = {path for path, result in facts["created"] if result == -errno.EEXIST}
    visited = sorted(path for path in opened - unmade if not path.startswith(_SYSTEM_FOLDERS))
    return Trace(
        pid=pid,
        tid=tid,
        calls=sum(map(len, facts.values())),
        probes=tuple(
            Probe(
                kind=kind, target=target, succeeded=succeeded, count=count, is_taken=target in taken
            )
            for (kind, target, succeeded), count in tries.most_common(MAX_PROBES)
        ),
        socket_bytes=moved,
        streamed_bytes=sum(max(size, 0) for file, size in facts["read"] if file not in opened),
        failed_children=len(facts["failed"]),
        accepted=len(accepted),
        sent=digests("sent"),
        received=digests("received"),
        piped=digests("piped"),
        visited=tuple(keyed(path.encode()) for path in visited),
        changed=digests("changed"),
        lines=(
            *(_logged(text) for text, _ in facts["logged"][-MAX_LINES:]),
            *(
                each
                for name in STREAMS
                for each in _output_lines(facts[name], is_shown=name in shown)
            ),
        ),
    )


def trace_thread(
    pid: int, tid: int, shown: Collection[str] = (), manner: Manner = "carefully"
) -> Trace:
    """Text is kept only of the `shown` streams. The trace is empty if tracing is not allowed."""
    output = run_tracing(tracer.trace, TRACER, pid, [tid, manner], TRACE_SECONDS)
    return parse_trace(pid, tid, output, shown)
