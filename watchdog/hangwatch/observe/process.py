"""Samples one process over its life, reading again only what can have changed."""

import fcntl
import os
import resource
import signal
import struct
import time
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from hangwatch.injob.names import WATCHER_VARIABLE
from hangwatch.libraries.pytest import TEST_VARIABLE
from hangwatch.linux import jobfiles, procfs
from hangwatch.linux.memory import Memory
from hangwatch.linux.pidfd import open_pidfd
from hangwatch.linux.procfs import Stat
from hangwatch.linux.sampler import Copy
from hangwatch.linux.traffic import TcpCounters, Traffic
from hangwatch.masking.secrets import Secrets
from hangwatch.observe.channel import CHANNEL_LINK, Channel
from hangwatch.observe.handlers import Handlers
from hangwatch.observe.inside_model import Heartbeat
from hangwatch.observe.mappings import Mappings, read_mappings
from hangwatch.observe.model import Exit, FoundCall, ProcessSample, Pulse, Unseen
from hangwatch.observe.privacy import is_private, without_text
from hangwatch.observe.stack_model import Stack
from hangwatch.observe.stacks import StackReader
from hangwatch.observe.threads import MAX_THREADS, ThreadReader, aged, run_ns
from hangwatch.observe.variables import (
    LiveVariables,
    learn_secrets_at_exec,
    usual_names,
    variables_at_exec,
)
from hangwatch.triage.last_error import last_error

# A young process opens its channel and redirects its errors; an older one seldom does.
_YOUTH_SECONDS, _RELISTING_SECONDS = 10.0, 30.0
_LISTINGS_FOR_A_LINK = 3
_ERROR_TAIL_BYTES = 1 << 16
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8

_Image = tuple[object, bytes]


def allow_many_descriptors() -> None:
    """A few stay open for each Python process. Call it after starting a job, which inherits it."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _unseen(stat: Stat, io: bytes, descriptors: dict[int, str]) -> Unseen | None:
    if not io:
        return "counters"
    if stat.thread_count > MAX_THREADS:
        return "threads"
    return "descriptors" if len(descriptors) >= procfs.MAX_DESCRIPTORS else None


def _has_descriptors_to_spare() -> bool:
    """Whether we may keep more descriptors open, and still have room to read and to kill."""
    os.close(lowest_free := os.open("/", os.O_PATH))
    return lowest_free < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 3


class ProcessReader:
    """`user` is who will be told of the process, and `secrets` learns what must be kept out."""

    def __init__(
        self,
        stat: Stat,
        *,
        is_root: bool = False,
        user: int | None = None,
        secrets: Secrets | None = None,
    ) -> None:
        self.pid, self.start, self._is_root = stat.pid, stat.start, is_root
        self._user, self._secrets = user, secrets or Secrets()
        self.is_private = is_private(self.pid, user)
        self.last: ProcessSample | None = None
        self.channel: Channel | None = None
        self._begin_program()
        self._sampled_at = self._listed_at = 0.0
        self._descriptors: dict[int, str] = {}
        self._listings = 0
        self._is_behind = self._has_rested = self._has_had_a_test = False
        self._cpu_ns: int | None = None
        self._felt_ns: int | None = None
        self._stat = stat
        self._image: _Image | None = None
        self._mappings = Mappings()
        self._names = usual_names() | {WATCHER_VARIABLE}
        self._variables = LiveVariables(self._names, secrets=self._secrets)
        self._traffic = Traffic(self.pid)
        self._pidfd: int | None = None
        self._stderr: int | None = None
        self._stderr_identity: str | None = None
        self._stderr_start = 0

    def _begin_program(self) -> None:
        self.stacks = StackReader()
        self._handlers = Handlers(self.pid)
        self.threads = ThreadReader(self.pid)

    def sample(
        self, stat: Stat, parent: int, tcp: TcpCounters, *, lightly: bool = False
    ) -> ProcessSample:
        """`lightly` spares the descriptors and their traffic, which cost most."""
        now, cpu_ns, last = time.monotonic(), procfs.cpu_ns(self.pid), self.last
        elapsed, self._sampled_at = now - self._sampled_at, now
        # A coarse clock misses most wakes.
        is_asleep = last is not None and all(
            t.state == "S" and not t.is_coarse for t in last.threads
        )
        is_resting, is_current = cpu_ns == self._cpu_ns, lightly or not self._is_behind
        if last and is_asleep and is_resting and is_current and stat.state == "S":
            threads = tuple(aged(thread, elapsed) for thread in last.threads)
            sample = replace(last, ppid=stat.ppid, threads=threads)
        else:
            self._read_descriptors(tcp, lightly)
            sample = self._read(stat, parent, elapsed)
        # Freezing and thawing both make a process run, so one look in each rest is enough.
        had_rested, self._has_rested = self._has_rested, is_resting and stat.state == "S"
        if is_resting and stat.state != "R":
            is_known = had_rested and self._has_rested
            frozen = last.frozen if last and is_known else procfs.is_frozen(self.pid)
            sample = replace(sample, frozen=frozen)
        self._cpu_ns = self._felt_ns = cpu_ns
        self._stat, self.last = stat, sample
        return sample

    @property
    def is_young(self) -> bool:
        return procfs.age_seconds(self.start) < _YOUTH_SECONDS

    def has_same_outline(self, stat: Stat) -> bool:
        """Whether it has the program, parent, user and threads of its last sample, and may run."""
        old = self._stat
        return (
            (stat.layout, stat.ppid, stat.thread_count) == (old.layout, old.ppid, old.thread_count)
            and stat.state in "RSD"
            and is_private(self.pid, self._user) == self.is_private
        )

    def pulse(self, stat: Stat, tids: Iterable[int]) -> Pulse | None:
        """None if it has slept since the last pulse or sample."""
        before, self._felt_ns = self._felt_ns, procfs.cpu_ns(self.pid)
        if self._felt_ns == before and stat.state == "S":
            return None
        heartbeat = self.channel.peek() if self.channel and not self.is_private else None
        ran = {tid: run_ns(self.pid, tid) for tid in tids}
        return Pulse(pid=self.pid, is_awake=stat.state != "S", run_ns=ran, heartbeat=heartbeat)

    def _read_descriptors(self, tcp: TcpCounters, lightly: bool) -> None:
        is_due = self.last is None or self._sampled_at - self._listed_at >= _RELISTING_SECONDS
        if not lightly or is_due or self.is_young:
            self._descriptors = procfs.descriptors(self.pid, self._lasting(lightly and is_due))
            self._listed_at = self._sampled_at
        if not lightly:
            self._traffic.count(self._descriptors, tcp, is_behind=self._is_behind)
            if self._is_behind:
                self.threads.forget()
        self._is_behind = lightly

    def _lasting(self, is_routine: bool) -> dict[int, str]:
        """A rank has a socket for each peer and often a pipe, and keeps them. Only a process that
        has had children gives a pipe's number to another."""
        self._listings = (self._listings + 1) % _LISTINGS_FOR_A_LINK if is_routine else 0
        had_children = self._stat.children_faults or not procfs.has_full_stat()
        kinds = ("socket:",) if had_children else ("socket:", "pipe:")
        old = self._descriptors.items() if self._listings else ()
        return {fd: name for fd, name in old if fd > 2 and name.startswith(kinds)}

    def _read(self, stat: Stat, parent: int, elapsed: float) -> ProcessSample:
        status = procfs.read(f"/proc/{self.pid}/status", 1 << 14)
        image = self._read_image(stat, status)
        if image[1]:
            self.is_private = is_private(self.pid, self._user)
        # Masks would let a user test guesses at another's secrets, so those are not learned.
        if image != self._image and image[1] and not self.is_private:
            if self._image is None or self._image[0] != stat.layout:
                learn_secrets_at_exec(self.pid, self._secrets)
                self._begin_program()
            self._image, self._mappings = image, read_mappings(self.pid, stat.name)
        with Memory(self.pid) as memory:
            variables = {} if self.is_private else self._read_variables(memory)
            before = self.last.threads if self.last else ()
            threads = self.threads.read(
                before, status, memory, self._mappings, elapsed, lightly=self._is_behind
            )
            catches_alarm = self._handlers.may_catch(signal.SIGALRM, status, self._mappings, memory)
        # Its plugin has opened a channel by the first test, however long it took to get there.
        if TEST_VARIABLE in variables and not self._has_had_a_test:
            self._has_had_a_test = True
            if self._listed_at != self._sampled_at:
                self._descriptors, self._listed_at = procfs.descriptors(self.pid), self._sampled_at
        descriptors, io = self._descriptors, procfs.read(f"/proc/{self.pid}/io")
        is_followed = (self._mappings.python or self._is_root) and not self.is_private
        if self._listed_at == self._sampled_at and is_followed:
            self._follow(descriptors)
        # A process that is exiting has lost its memory, and with it these two.
        argv = procfs.argv(self.pid) or (self.last.argv if self.last else ())
        if not image[1] and self.last:
            variables = self.last.variables
        if not (self.is_private or (self.last and self.last.argv == argv)):
            self._secrets.learn_arguments(argv)
        sample = ProcessSample(
            pid=self.pid,
            start=stat.start,
            ppid=stat.ppid,
            parent=parent,
            name=stat.name,
            state=stat.state,
            argv=argv,
            uid=procfs.number(status, b"Uid"),
            inner_pid=procfs.number(status, b"NSpid", -1) or self.pid,
            forked=stat.forked,
            python=self._mappings.python,
            libraries=self._mappings.libraries,
            variables=variables,
            threads=threads,
            cpu_ns=procfs.cpu_ns(self.pid) or 0,
            children_cpu_ns=stat.children_cpu_ns,
            faults=stat.faults,
            children_faults=stat.children_faults,
            major_faults=stat.major_faults,
            written_bytes=procfs.number(io, b"wchar"),
            net_bytes=self._traffic.size,
            net_moves=self._traffic.moves,
            memory_bytes=stat.memory_bytes,
            pipes=tuple(sorted({t for t in descriptors.values() if t.startswith("pipe:")})),
            traced=procfs.number(status, b"TracerPid") != 0,
            is_background=all(
                procfs.has_signal(status, b"SigIgn", each)
                for each in (signal.SIGINT, signal.SIGQUIT)
            ),
            catches_alarm=catches_alarm,
            heartbeat=None if self.is_private else self._read_heartbeat(),
            unseen=_unseen(stat, io, descriptors) if image[1] else None,
        )
        return without_text(sample) if self.is_private else sample

    def _read_image(self, stat: Stat, status: bytes) -> _Image:
        """What changes with an exec, and what with a new library. That is empty once it exits."""
        if (libraries := procfs.field(status, b"VmLib")) or not stat.has_memory:
            return stat.layout, libraries
        return stat.layout, procfs.field(status, b"VmSize")  # gVisor counts no libraries.

    def _read_variables(self, memory: Memory) -> dict[str, str]:
        address = self._mappings.environ_address
        live = self._variables.read(memory, address) if address else None
        if live is not None:
            return live
        return variables_at_exec(self.pid, self._names) or (
            self.last.variables if self.last else {}
        )

    def learn_calls(self, stack: Stack | None, copies: Sequence[Copy]) -> list[FoundCall]:
        """From its Python frames and from stops. `last` gets them too, for the rest of the look."""
        if self.threads.sleepers is None or self.last is None:
            return []
        found = self.threads.sleepers.learn_calls(self.last.threads, stack, copies)
        calls = {call.tid: call.blocked for call in found}
        threads = (replace(t, blocked=calls.get(t.tid, t.blocked)) for t in self.last.threads)
        self.last = replace(self.last, threads=tuple(threads))
        return found

    def _follow(self, descriptors: dict[int, str]) -> None:
        """Open what has to be open before the process dies."""
        if not _has_descriptors_to_spare():
            return
        if self._pidfd is None:
            self._pidfd = open_pidfd(self.pid)
        if descriptors and descriptors.get(2) != self._stderr_identity:
            if self._stderr is not None:
                os.close(self._stderr)
            self._stderr = jobfiles.open_descriptor(self.pid, 2)
            self._stderr_identity = descriptors.get(2)
            self._stderr_start = os.fstat(self._stderr).st_size if self._stderr is not None else 0

    def _read_heartbeat(self) -> Heartbeat | None:
        if self.channel and (heartbeat := self.channel.read()):
            return heartbeat
        descriptors = procfs.descriptors(self.pid) if self.channel else self._descriptors
        if not descriptors:  # It is exiting; what it last said still describes it.
            return self.last.heartbeat if self.last else None
        for fd in [fd for fd, target in descriptors.items() if target == CHANNEL_LINK][:4]:
            if _has_descriptors_to_spare() and (channel := Channel.open(self.pid, fd)):
                if self.channel:
                    self.channel.close()
                self.channel = channel
                return channel.read()
        return None

    def _wait_status(self, last_seen: Stat) -> int | None:
        if last_seen.exited:
            return last_seen.wait_status
        if self._pidfd is None:
            return None
        info = bytearray(struct.pack("Q56x", _PIDFD_INFO_EXIT))
        try:
            fcntl.ioctl(self._pidfd, _PIDFD_GET_INFO, info)
        except OSError:  # Before Linux 6.15 the status is gone once the parent has taken it.
            return None
        mask, status = struct.unpack("Q52xi", info)
        return int(status) if mask & _PIDFD_INFO_EXIT else None

    def error_tail(self) -> bytes:
        """The end of what was added to its standard error while watched, if that is a file."""
        if self._stderr is None or self.is_private:
            return b""
        return jobfiles.read_tail(self._stderr, _ERROR_TAIL_BYTES, self._stderr_start)

    def read_exit(self, last_seen: Stat) -> Exit:
        if self.is_private:
            return Exit(pid=self.pid)
        status = self._wait_status(last_seen)
        code = None if status is None else -(status & 0x7F) or status >> 8 & 0xFF
        error = last_error(self.error_tail()) if code != 0 else None
        return Exit(pid=self.pid, code=code, last_error=error)

    def close(self) -> None:
        for fd in (self._pidfd, self._stderr):
            if fd is not None:
                os.close(fd)
        if self.channel:
            self.channel.close()
        self._pidfd = self._stderr = self.channel = None
