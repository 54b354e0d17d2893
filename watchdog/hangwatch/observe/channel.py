"""The watcher's end of a process's channel. See injob/layout.py for its bytes.

The job controls every byte, so the channel is read with bounded preads and never mapped.
"""

import contextlib
import fcntl
import math
import os
import signal
import struct
from collections.abc import Callable
from typing import TypeVar, cast

import msgspec

from hangwatch.incident.model import FinishedTest
from hangwatch.injob import layout
from hangwatch.linux import jobfiles
from hangwatch.observe.inside_model import Heartbeat, Moments, PytestState, Section
from hangwatch.observe.ledger import WorkerLedger

CHANNEL_LINK = f"/memfd:{layout.NAME} (deleted)"

_WORDS = struct.Struct(f"={layout.WORD_COUNT}Q")
_WORD = struct.Struct("=Q")
_READ_ATTEMPTS = 3
# A watcher that sent any signal the job named could be made to stop or kill it.
_INTERRUPT_SIGNALS = (signal.SIGURG, signal.SIGINT)

Value = TypeVar("Value")


def _timeout(text: str) -> float | None:
    if text and not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text) if text else None


def _count(text: str) -> int:
    if len(text) > 18 or not text.isdecimal():
        raise ValueError(text)
    return int(text)


def _parse_sections(fields: list[str]) -> tuple[int, tuple[Section, ...]]:
    entered, *rest = fields[: 1 + 3 * layout.MAX_SECTIONS] or ["0"]
    return _count(entered), tuple(
        Section(_count(serial), layout.clip(name, layout.MAX_SECTION_NAME), _timeout(timeout))
        for serial, name, timeout in zip(rest[::3], rest[1::3], rest[2::3], strict=True)
    )


def _parse_pytest(fields: list[str]) -> PytestState | None:
    if not fields:
        return None
    named = zip(layout.PYTEST_FIELDS, fields, strict=True)
    given = {name: layout.clip(text, layout.MAX_TEST) for name, text in named if text}
    for name in ("stall_timeout", "timeout"):
        _timeout(given.get(name, ""))
    _count(given.get("attempt", "0"))
    return msgspec.convert(given | {"phase": "idle"}, PytestState, strict=False)


def _in_phase(state: PytestState, word: int) -> PytestState | None:
    changes, interrupt, phase = (word & ~layout.OWN_SETUP) >> 16, word >> 8 & 0xFF, word & 0xFF
    if not changes or phase >= len(layout.PHASES):
        return None
    state = msgspec.structs.replace(
        state,
        phase=layout.PHASES[phase],
        changes=changes,
        is_in_own_setup=bool(word & layout.OWN_SETUP),
    )
    if state.phase not in ("setup", "call", "teardown"):
        return msgspec.structs.replace(state, test=None, stall_timeout=None, timeout=None)
    is_harmless = interrupt in _INTERRUPT_SIGNALS
    return msgspec.structs.replace(state, interrupt_signal=interrupt if is_harmless else None)


def _parse_recorder(fields: list[str]) -> str | None:
    return layout.clip(fields[0], layout.MAX_TEST) if fields else None


def _parse_ledger(fields: list[str]) -> tuple[int, int] | None:
    if not fields:
        return None
    descriptor, writer = fields
    return _count(descriptor), _count(writer)


def _innermost_pid(pid: int) -> int:
    """The pid as the process itself knows it."""
    with open(f"/proc/{pid}/status", "rb") as status:
        for line in status:
            if line.startswith(b"NSpid:"):
                return int(line.split()[-1])
    return pid


def _is_channel_of(pid: int, own_fd: int) -> bool:
    # Only a memfd has seals, so this also rules out a file that would block a read.
    if not fcntl.fcntl(own_fd, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK:
        return False
    status = os.fstat(own_fd)
    # Root's file is no forgery: the process has dropped its privileges since its first beat.
    if status.st_size != layout.SIZE or status.st_uid not in (0, jobfiles.owner(pid)):
        return False
    words = _WORDS.unpack(os.pread(own_fd, _WORDS.size, 0))
    return (words[layout.MAGIC_WORD], words[layout.PID_WORD]) == (layout.MAGIC, _innermost_pid(pid))


class Channel:
    """One process's channel. No method raises, whatever the process does."""

    def __init__(self, pid: int, fd: int, own_fd: int) -> None:
        self._pid = pid
        self._link = f"/proc/{pid}/fd/{fd}"
        self._fd = own_fd
        self._last_good: dict[int, tuple[bytes, object]] = {}
        self.ledger: WorkerLedger | None = None
        self._ledger_source: tuple[int, int] | None = None

    @classmethod
    def open(cls, pid: int, fd: int) -> "Channel | None":
        """None unless the descriptor is this very process's channel, and ready."""
        # An agent that may only read other users' files can still listen.
        for flags in (os.O_RDWR, os.O_RDONLY):
            if (own_fd := jobfiles.open_descriptor(pid, fd, flags)) is not None:
                with contextlib.suppress(OSError):
                    if _is_channel_of(pid, own_fd):
                        return cls(pid, fd, own_fd)
                os.close(own_fd)
                break
        return None

    def read(self) -> Heartbeat | None:
        """None once the process has exited, called exec or closed the channel.

        It may open another later. A torn or corrupt record keeps its last good value.
        """
        try:
            return self.peek() if self._is_held() else None
        except OSError:
            return None

    def peek(self) -> Heartbeat | None:
        """As `read`, but a channel that has been closed gives what it last said."""
        try:
            entered, sections = self._record(layout.SECTIONS_SLOT, _parse_sections)
            # The word first: a test is described before its first phase is entered.
            phase = self._word(layout.PHASE_WORD)
            pytest = self._record(layout.PYTEST_SLOT, _parse_pytest)
            pytest = pytest and msgspec.structs.replace(pytest, moments=self._moments())
            self._follow_ledger()
            return Heartbeat(
                beats=self._word(layout.BEATS_WORD),
                sections=sections,
                sections_entered=entered,
                pytest=pytest and _in_phase(pytest, phase),
                recorder_socket=self._record(layout.RECORDER_SLOT, _parse_recorder),
            )
        except OSError:
            return None

    def greet(self, watcher_pid: int, ledger: str | None) -> None:
        """Tell the process that it is watched. The pid is 0 if it cannot see the watcher."""
        with contextlib.suppress(OSError):
            self._write(layout.GREETING_SLOT, str(watcher_pid), ledger or "")
            self._set_word(layout.GREETED_WORD, 1)

    def post_verdict(self, test: str | None, message: str) -> None:
        """Make the running attempt at `test` fail with `message`, however it ends."""
        with contextlib.suppress(OSError):
            posted = self._word(layout.VERDICTS_WORD)
            self._write(
                layout.verdict_slot(posted),
                layout.clip(test or "", layout.MAX_TEST),
                layout.clip(message, layout.MAX_MESSAGE),
            )
            self._set_word(layout.VERDICTS_WORD, (posted + 1) % 2**64)

    def recent_tests(self, count: int) -> tuple[FinishedTest, ...]:
        """This worker's last tests, oldest first. Also works after the process has gone."""
        self.read()
        return self.ledger.recent_tests(count) if self.ledger else ()

    def test_running_at(self, unix_time: float) -> str | None:
        """The test that this worker ran at that time. Also works after the process has gone."""
        self.read()
        return self.ledger.test_running_at(unix_time) if self.ledger else None

    def close(self) -> None:
        if self.ledger:
            self.ledger.close()
        if self._fd >= 0:
            os.close(self._fd)
        self._fd, self.ledger = -1, None

    def _is_held(self) -> bool:
        # The link first: a stat of whatever else the job has put there might block.
        return os.readlink(self._link) == CHANNEL_LINK and os.path.samestat(
            os.stat(self._link), os.fstat(self._fd)
        )

    def _moments(self) -> Moments | None:
        """None from a plugin that does not say."""
        words = _WORDS.unpack(os.pread(self._fd, _WORDS.size, 0))
        pairs = (divmod(words[index], layout.PID_RANGE) for index in layout.MOMENT_WORDS)
        return Moments(*pairs) if words[layout.BEGAN_WORD] else None

    def _follow_ledger(self) -> None:
        source = self._record(layout.LEDGER_SLOT, _parse_ledger)
        if source is None or source == self._ledger_source:
            return
        descriptor, writer = source
        if (fd := jobfiles.open_descriptor(self._pid, descriptor)) is not None:
            if self.ledger:
                self.ledger.close()
            self.ledger, self._ledger_source = WorkerLedger(fd, writer), source

    def _record(self, slot: int, parse: Callable[[list[str]], Value]) -> Value:
        start = slot * layout.SLOT_BYTES
        known_header, value = self._last_good.get(slot) or (b"", parse([]))
        for _ in range(_READ_ATTEMPTS):
            if (header := os.pread(self._fd, layout.HEADER_BYTES, start)) == known_header:
                break
            record = os.pread(self._fd, layout.record_bytes(header), start)
            with contextlib.suppress(ValueError, msgspec.ValidationError):
                value = parse(layout.unpack(record))
                self._last_good[slot] = (record[: layout.HEADER_BYTES], value)
                break
        return cast(Value, value)

    def _word(self, index: int) -> int:
        return int(_WORD.unpack(os.pread(self._fd, _WORD.size, index * _WORD.size))[0])

    def _set_word(self, index: int, value: int) -> None:
        os.pwrite(self._fd, _WORD.pack(value), index * _WORD.size)

    def _write(self, slot: int, *fields: str) -> None:
        os.pwrite(self._fd, layout.pack(*fields), slot * layout.SLOT_BYTES)
