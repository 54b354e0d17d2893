"""Reads one worker's lines from the test ledger, which all workers share."""

import itertools
import os
from collections.abc import Iterator

import msgspec

from hangwatch.incident.model import FinishedTest
from hangwatch.injob.layout import MAX_TEST
from hangwatch.text import shorten

MAX_BYTES = 32 << 20
MAX_LINES = 50_000
_BLOCK_BYTES = 256 << 10
_MAX_OUTCOME = 20


class _Line(msgspec.Struct):
    event: str
    time: float
    pid: int
    test: str
    outcome: str = ""
    duration: float = 0.0


_decoder = msgspec.json.Decoder(_Line)


class WorkerLedger:
    """The lines that process `writer` added to the ledger at `fd`, which this object owns."""

    def __init__(self, fd: int, writer: int) -> None:
        self._fd = fd
        self._mark = b'"pid":%d,' % writer

    def recent_tests(self, count: int) -> tuple[FinishedTest, ...]:
        ends = (line for line in self._newest_first() if line.event == "end")
        return tuple(
            FinishedTest(
                test=shorten(line.test, MAX_TEST),
                outcome=shorten(line.outcome, _MAX_OUTCOME),
                duration=max(line.duration, 0.0),
            )
            for line in itertools.islice(ends, count)
        )[::-1]

    def test_running_at(self, unix_time: float) -> str | None:
        for line in self._newest_first():
            if line.time <= unix_time:
                return shorten(line.test, MAX_TEST) if line.event == "start" else None
        return None

    def close(self) -> None:
        os.close(self._fd)

    def _newest_first(self) -> Iterator[_Line]:
        for text in itertools.islice(self._own_lines(), MAX_LINES):
            try:
                yield _decoder.decode(text)
            except (msgspec.DecodeError, ValueError, RecursionError):
                continue

    def _own_lines(self) -> Iterator[bytes]:
        """A worker's lines, newest first. It reads far back, since busy neighbours bury them."""
        try:
            size, carried = os.fstat(self._fd).st_size, b""
            for end in range(size, max(size - MAX_BYTES, 0), -_BLOCK_BYTES):
                start = max(end - _BLOCK_BYTES, 0)
                block = os.pread(self._fd, end - start, start) + carried[:_BLOCK_BYTES]
                if start:
                    carried, _, block = block.partition(b"\n")
                if self._mark in block:
                    yield from (text for text in block.split(b"\n")[::-1] if self._mark in text)
        except OSError:
            return
