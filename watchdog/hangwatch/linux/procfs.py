"""Plain /proc reads. Any process may vanish between two of them, so none raises for that."""

import functools
import os
import struct
import time
from collections.abc import Mapping
from typing import NamedTuple

TICK_NS = 1_000_000_000 // os.sysconf("SC_CLK_TCK")
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
MAX_COMMAND_BYTES = 16_384
MAX_DESCRIPTORS = 4096
_FORKED_WITHOUT_EXEC, _KERNEL_THREAD = 0x40, 0x200000
# The program's entry, a place on its first stack, and the vDSO, in /proc/PID/auxv.
_LAYOUT_NOTES = (9, 25, 33)
_REMEMBERED_LAYOUTS = 1 << 14
# The start and pid of the oldest process that was seen with each layout.
_first_holders: dict[tuple[int, ...], tuple[int, int]] = {}


class Stat(NamedTuple):
    """The fields of /proc/PID/stat that we use. `start` is in clock ticks since boot.

    `layout` is where code, stack and heap begin, which changes only with exec. `has_memory` is
    false once it exits; `memory_bytes` is an estimate, and is also 0 for a moment during exec.
    `wait_status` is None where the kernel does not say.
    """

    pid: int
    name: str
    state: str
    ppid: int
    group: int
    session: int
    forked: bool
    is_kernel_thread: bool
    faults: int
    children_faults: int
    major_faults: int
    children_cpu_ns: int
    thread_count: int
    start: int
    has_memory: bool
    memory_bytes: int
    layout: tuple[int, ...]
    wait_status: int | None

    @property
    def stack_start(self) -> int:
        return self.layout[1]

    @property
    def exited(self) -> bool:
        # A zombie whose other threads still run is a live process.
        return self.state in "ZX" and self.thread_count <= 1


def read(path: str, limit: int = 4096) -> bytes:
    """Up to `limit` bytes; none if the file is gone or forbidden."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
    try:
        chunks = [os.read(fd, min(limit, 1 << 16))]
        # Long files come a page at a time.
        while limit > 4096 and chunks[-1] and (limit := limit - len(chunks[-1])) > 0:
            chunks.append(os.read(fd, min(limit, 1 << 16)))
        return b"".join(chunks)
    except OSError:
        return b""
    finally:
        os.close(fd)


def decode(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def link(path: str) -> str | None:
    try:
        return decode(os.readlink(os.fsencode(path)))
    except OSError:
        return None


def numbered_entries(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []


def parse_stat(data: bytes) -> Stat | None:
    # The name may hold anything, parentheses and newlines included.
    head, _, tail = data.rpartition(b") ")
    pid, _, name = head.partition(b" (")
    fields = tail.split()
    try:
        return Stat(
            pid=int(pid),
            name=decode(name),
            state=decode(fields[0]),
            ppid=int(fields[1]),
            group=int(fields[2]),
            session=int(fields[3]),
            forked=bool(int(fields[6]) & _FORKED_WITHOUT_EXEC),
            is_kernel_thread=bool(int(fields[6]) & _KERNEL_THREAD),
            faults=int(fields[7]),
            children_faults=int(fields[8]),
            major_faults=int(fields[9]),
            children_cpu_ns=(int(fields[13]) + int(fields[14])) * TICK_NS,
            thread_count=int(fields[17]),
            start=int(fields[19]),
            has_memory=int(fields[20]) > 0,
            memory_bytes=int(fields[21]) * PAGE_BYTES,
            layout=(int(fields[23]), int(fields[25]), int(fields[44])),
            wait_status=int(fields[49]),
        )
    except (ValueError, IndexError):
        return None


def _plain_stat(pid: int | str) -> Stat | None:
    return parse_stat(read(f"/proc/{pid}/stat"))


@functools.cache
def has_full_stat() -> bool:
    """Whether stat has flags, addresses, page faults and exit codes. gVisor writes zeros."""
    own = _plain_stat("self")
    return own is None or any(own.layout)


def _noted_layout(pid: int) -> tuple[int, ...]:
    """Other randomised addresses, from the kernel's notes to a new program. A fork keeps them."""
    data = read(f"/proc/{pid}/auxv")
    notes = dict(struct.iter_unpack("LL", data[: len(data) - len(data) % struct.calcsize("LL")]))
    return tuple(notes.get(key, 0) for key in _LAYOUT_NOTES)


def _is_a_copy(process: Stat, layout: tuple[int, ...]) -> bool:
    """Whether an older process has or had its layout. Not known if that one was never seen."""
    own, first = (process.start, process.pid), _first_holders.get(layout)
    if first is None or first > own:
        parent = _plain_stat(process.ppid) if _noted_layout(process.ppid) == layout else None
        if len(_first_holders) >= _REMEMBERED_LAYOUTS:
            for old in list(_first_holders)[: _REMEMBERED_LAYOUTS // 2]:
                _first_holders.pop(old, None)
        first = _first_holders[layout] = (parent.start, parent.pid) if parent else own
    return first != own


def stat(pid: int) -> Stat | None:
    if (found := _plain_stat(pid)) is None or has_full_stat():
        return found
    layout = _noted_layout(pid)
    forked = any(layout) and _is_a_copy(found, layout)
    return found._replace(layout=layout, forked=forked, wait_status=None)


def is_running(pid: int, start: int) -> bool:
    found = _plain_stat(pid)
    return found is not None and found.start == start and not found.exited


def field(data: bytes, name: bytes) -> bytes:
    """The value on the `name:` line of a file like status, io or fdinfo."""
    start = 0 if data.startswith(name + b":") else data.find(b"\n%b:" % name) + 1 or None
    if start is None:
        return b""
    end = data.find(b"\n", start)
    return data[start + len(name) + 1 : end if end >= 0 else None].strip()


def number(data: bytes, name: bytes, position: int = 0, base: int = 10) -> int:
    try:
        return int(field(data, name).split()[position], base)
    except (ValueError, IndexError):
        return 0


def has_signal(status: bytes, mask: bytes, signal: int) -> bool:
    return bool(number(status, mask, base=16) >> signal - 1 & 1)


@functools.cache
def shows_signals() -> bool:
    """Whether status says which signals are pending, blocked, ignored and caught."""
    return bool(field(read("/proc/self/status", 1 << 14), b"SigCgt"))


def may_catch(pid: int, signal: int) -> bool:
    """True also where that is not shown."""
    status = read(f"/proc/{pid}/status", 1 << 14)
    return has_signal(status, b"SigCgt", signal) or not shows_signals()


def children(pid: int) -> set[int]:
    """Those of its main thread, or of all threads where the kernel keeps no list."""
    if os.path.exists(listing := f"/proc/{pid}/task/{pid}/children"):
        return set(map(int, read(listing, 1 << 20).split()))
    return {s.pid for s in map(_plain_stat, numbered_entries("/proc")) if s and s.ppid == pid}


def argv(pid: int) -> tuple[str, ...]:
    data = read(f"/proc/{pid}/cmdline", MAX_COMMAND_BYTES).rstrip(b"\0")
    return tuple(decode(data).split("\0")) if data else ()


def descriptors(pid: int, known: Mapping[int, str] | None = None) -> dict[int, str]:
    """Those that are `known` and still open are not read again."""
    try:
        folder = os.open(f"/proc/{pid}/fd", os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return {}
    found, known = {}, known or {}
    try:
        for fd in map(int, os.listdir(folder)[:MAX_DESCRIPTORS]):
            try:
                found[fd] = known.get(fd) or decode(os.readlink(b"%d" % fd, dir_fd=folder))
            except OSError:
                continue
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return {}
    finally:
        os.close(folder)
    return found


def cpu_ns(pid: int) -> int | None:
    """The CPU time of all of a process's threads, exact, in one system call."""
    try:
        return time.clock_gettime_ns((~pid << 3) | 2)
    except OSError:
        return None


def inner_pid(pid: int) -> int:
    """The pid as the process itself knows it; 0 if it is gone."""
    status = read(f"/proc/{pid}/status")
    return number(status, b"NSpid", -1) or number(status, b"Pid")


@functools.cache
def names_namespaces(kind: str) -> bool:
    """Older gVisor makes up a number for each link, so that no two processes seem to share one."""
    return link(f"/proc/self/ns/{kind}") == link(f"/proc/thread-self/ns/{kind}")


def namespace(pid: int, kind: str) -> str | None:
    """Equal for processes that share it. None for all, where the kernel does not tell."""
    return link(f"/proc/{pid}/ns/{kind}") if names_namespaces(kind) else None


def share_namespace(pid: int, other: int, kind: str) -> bool:
    return namespace(pid, kind) == namespace(other, kind)


def user_and_cgroup(pid: int) -> tuple[bytes, bytes]:
    return field(read(f"/proc/{pid}/status"), b"Uid"), read(f"/proc/{pid}/cgroup")


def ancestors(pid: int) -> list[int]:
    """Nearest first."""
    found: list[int] = []
    while (current := _plain_stat(pid)) and current.ppid and current.ppid not in found:
        found.append(pid := current.ppid)
    return found


def current_tick() -> int:
    """The `start` of a process that is born now."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // TICK_NS


def age_seconds(start: int) -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME) - start * TICK_NS / 1e9


def is_frozen(pid: int) -> bool:
    """Whether a cgroup freezer holds the process, as `docker pause` and Slurm's suspend do."""
    for line in decode(read(f"/proc/{pid}/cgroup")).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if "freezer" in controllers:
            if read(f"/sys/fs/cgroup/freezer{path}/freezer.state").startswith(b"F"):
                return True
        elif not controllers:
            for mount in ("/sys/fs/cgroup", "/sys/fs/cgroup/unified"):
                if b"frozen 1" in read(f"{mount}{path}/cgroup.events"):
                    return True
    return False
