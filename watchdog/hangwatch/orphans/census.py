"""Keeps a record of every process, and reads one again only if it has used CPU since."""

import functools
import os
import time
from collections.abc import Container
from dataclasses import dataclass

import msgspec

from hangwatch.libraries.launchers import ERROR_FILE_VARIABLE
from hangwatch.libraries.matching import thread_traits
from hangwatch.libraries.pytest import RUN_VARIABLE, TEST_VARIABLE
from hangwatch.libraries.rules import ThreadTrait
from hangwatch.linux import procfs
from hangwatch.linux.memory import Memory
from hangwatch.linux.procfs import Stat
from hangwatch.linux.table import ProcessTable
from hangwatch.linux.timed_reader import TimedReader
from hangwatch.observe import variables
from hangwatch.observe.mappings import Mappings, read_mappings
from hangwatch.orphans.kinds import INTERPRETER, kind_of
from hangwatch.orphans.model import Resident
from hangwatch.orphans.ties import is_forked_worker

NAMES = variables.usual_names() | {RUN_VARIABLE, ERROR_FILE_VARIABLE}
# A Python process can become a rank at any time, most likely while it is young.
_SOONEST_REVIEW, _LATEST_REVIEW, _REVIEWS_PER_LIFE = 1.0, 15.0, 8
# Other programs change only by exec, and once past their youth are checked in turns.
_TURNS, _YOUTH_SECONDS = 10, 10.0
_MAX_THREAD_NAMES = 512


def _communicates(pid: int) -> bool:
    tids = procfs.numbered_entries(f"/proc/{pid}/task")[:_MAX_THREAD_NAMES]
    names = (procfs.decode(procfs.read(f"/proc/{pid}/task/{tid}/comm")).strip() for tid in tids)
    return any(
        thread_traits(name) & (ThreadTrait.IN_A_GROUP | ThreadTrait.SERVES_A_STORE)
        for name in names
    )


def _outline(stat: Stat) -> Resident:
    """What is known of a process before, or without, reading its memory."""
    status = procfs.read(f"/proc/{stat.pid}/status", 1 << 14)
    cgroups = procfs.decode(procfs.read(f"/proc/{stat.pid}/cgroup")).splitlines()
    return Resident(
        pid=stat.pid,
        start=stat.start,
        ppid=stat.ppid,
        session=stat.session,
        uid=procfs.number(status, b"Uid") if status else -1,
        inner_pid=procfs.number(status, b"NSpid", -1) or stat.pid,
        name=stat.name,
        cgroups=tuple(sorted({line.split(":", 2)[-1] for line in cgroups})),
        forked=stat.forked,
        stack_start=stat.stack_start,
    )


def _is_fork(stat: Stat) -> bool:
    """Of a Python process. Without the kernel's flag, an orphan has only its stack to show it."""
    if stat.forked or procfs.has_full_stat():
        return stat.forked
    parent = procfs.stat(stat.ppid)
    may_be_adopted = stat.ppid == 1 or (parent is not None and parent.session != stat.session)
    return may_be_adopted and is_forked_worker(_outline(stat))


class Notes:
    """What need not be read again of a Python process, until it loads a library or calls exec."""

    def __init__(self) -> None:
        self.variables = variables.LiveVariables(NAMES)
        self._image: object = None
        self._mappings = Mappings()

    def mappings(self, stat: Stat) -> Mappings:
        libraries = procfs.field(procfs.read(f"/proc/{stat.pid}/status", 1 << 14), b"VmLib")
        if (image := (stat.layout, libraries)) != self._image or not libraries:
            self._image, self._mappings = image, read_mappings(stat.pid, stat.name)
            self.variables = variables.LiveVariables(NAMES)
        return self._mappings


def examine(stat: Stat, notes: Notes | None = None) -> Resident:
    pid, notes = stat.pid, notes or Notes()
    argv, at_exec = procfs.argv(pid), variables.variables_at_exec(pid, NAMES)
    python = bool(INTERPRETER.search(procfs.link(f"/proc/{pid}/exe") or stat.name))
    mappings, current = notes.mappings(stat) if python else None, at_exec
    if mappings and mappings.environ_address:
        with Memory(pid) as memory:
            live = notes.variables.read(memory, mappings.environ_address)
        current = at_exec if live is None else live
    torch = mappings is not None and "torch" in mappings.libraries
    # pytest sets its variable after exec. A new title wipes all that was set at exec, PATH too.
    is_new_test = current.get(TEST_VARIABLE) not in (None, at_exec.get(TEST_VARIABLE))
    runs_tests = is_new_test and bool(variables.variables_at_exec(pid, ["PATH"]))
    forked = _is_fork(stat) if python else stat.forked
    return msgspec.structs.replace(
        _outline(stat),
        forked=forked,
        pid_namespace=procfs.namespace(pid, "pid"),
        argv=argv,
        cwd=procfs.link(f"/proc/{pid}/cwd"),
        python=python,
        torch=torch,
        communicates=torch and _communicates(pid),
        kind=kind_of(argv, python=python, forked=forked, runs_tests=runs_tests),
        variables=current,
    )


@dataclass(slots=True)
class _Entry:
    """`review_at` is None while the record is known to be current."""

    young_until: float
    cpu_ns: int | None = None
    examined_at: float | None = None
    review_at: float | None = 0.0
    notes: Notes | None = None


class Census:
    def __init__(self, table: ProcessTable, reader: TimedReader) -> None:
        self.residents: dict[int, Resident] = {}
        self._table, self._reader = table, reader
        self._entries: dict[int, _Entry] = {}
        self._by_turn: list[dict[int, _Entry]] = [{} for _ in range(_TURNS)]
        # Those that are checked at every turn: the young, Python, launchers, and the unreviewed.
        self._lively: set[int] = set()
        self._listed: dict[int, Stat] = {}
        self._turn, self._own_pid = 0, os.getpid()
        self._has_changed = False

    def refresh(self, settled: Container[int] = (), *, thorough: bool = False) -> bool:
        """Whether anything has changed. Of `settled` processes, only an exit or exec matters."""
        now, self._has_changed = time.monotonic(), False
        self._turn = (self._turn + 1) % _TURNS
        gone, born = set[int](), self._admit()
        for pid in list(self._entries) if thorough else self._to_check():
            entry, known = self._entries[pid], self.residents[pid]
            is_young = now < entry.young_until
            if not (is_young or known.python or known.kind or entry.review_at is not None):
                self._lively.discard(pid)
            is_its_turn = thorough or pid % _TURNS == self._turn or is_young
            is_open = (pid not in settled and pid != self._own_pid) or entry.examined_at is None
            is_time = entry.review_at is not None and (thorough or now >= entry.review_at)
            is_due = is_open and is_time
            cpu_ns = procfs.cpu_ns(pid)
            # A job's owner may have become a zombie, and its workers orphans.
            matters = is_open or is_its_turn or known.kind in ("pytest", "launcher")
            has_news = cpu_ns is None or (matters and cpu_ns != entry.cpu_ns)
            if (is_due or has_news) and not self._update(pid, cpu_ns, now, is_due):
                gone.add(pid)
        while gone or born:
            gone, born = self._follow_children(gone | born, now), set()
        return self._has_changed

    def _to_check(self) -> list[int]:
        """Most processes only sleep, and for those this is all that is done."""
        turn, cpu_ns = self._by_turn[self._turn], procfs.cpu_ns
        return sorted(self._lively.union(p for p, e in turn.items() if cpu_ns(p) != e.cpu_ns))

    def _admit(self) -> set[int]:
        """The pids that now name another process than before."""
        before, self._listed = self._listed, self._table.refresh()
        born = set()
        for pid, stat in self._listed.items() if self._listed is not before else ():
            if before.get(pid) is stat:
                continue
            is_known = pid in self.residents and self.residents[pid].start == stat.start
            if not (is_known or stat.exited or stat.is_kernel_thread):
                youth = _YOUTH_SECONDS - procfs.age_seconds(stat.start)
                self.residents[pid] = _outline(stat)
                entry = _Entry(young_until=time.monotonic() + youth)
                self._entries[pid] = self._by_turn[pid % _TURNS][pid] = entry
                self._lively.add(pid)
                self._has_changed = True
                born.add(pid)
                # It may have become a launcher since it was last read.
                if (parent := self.residents.get(stat.ppid)) and parent.python and not parent.torch:
                    self._entries[parent.pid].review_at = 0.0
        return born

    def _follow_children(self, changed: set[int], now: float) -> set[int]:
        """A process gets a new parent without running. Returns those found to be gone."""
        moved = [
            process.pid
            for process in self.residents.values()
            if process.ppid in changed or (process.ppid and process.ppid not in self.residents)
        ]
        return {pid for pid in moved if not self._update(pid, self._entries[pid].cpu_ns, now)}

    def _update(self, pid: int, cpu_ns: int | None, now: float, is_due: bool = False) -> bool:
        """Whether the process still lives."""
        known, entry, stat = self.residents[pid], self._entries[pid], procfs.stat(pid)
        if stat is None or stat.start != known.start or stat.exited:
            del self.residents[pid], self._entries[pid], self._by_turn[pid % _TURNS][pid]
            self._lively.discard(pid)
            self._has_changed = True
            return False
        self._lively.add(pid)
        has_run, entry.cpu_ns = cpu_ns != entry.cpu_ns, cpu_ns
        # An exiting process has lost its memory, and is still what it was.
        # Without the kernel's flag, we may know a fork that `stat` does not.
        forked = stat.forked or (known.forked and not procfs.has_full_stat())
        image = (stat.name, stat.stack_start, forked)
        is_new_image = stat.has_memory and image != (known.name, known.stack_start, known.forked)
        found = None
        if is_new_image or (is_due and (stat.has_memory or entry.examined_at is None)):
            key = ("examine", known.identity)
            entry.notes = (entry.notes or Notes()) if known.python else None
            found = self._reader.call(key, functools.partial(examine, stat, entry.notes))
            if found and (found.argv or entry.examined_at is None):
                # One caught in the middle of exec has no command line yet.
                is_unfinished = not found.argv and stat.state == "R"
                entry.examined_at, entry.review_at = now, now if is_unfinished else None
            else:
                found, entry.review_at = None, now
        elif has_run and known.python and known.kind != "hangwatch" and entry.review_at is None:
            interval = procfs.age_seconds(stat.start) / _REVIEWS_PER_LIFE
            interval = min(max(interval, _SOONEST_REVIEW), _LATEST_REVIEW)
            entry.review_at = (entry.examined_at or now) + interval
        found = found or known
        if (found.ppid, found.session) != (stat.ppid, stat.session):
            found = msgspec.structs.replace(found, ppid=stat.ppid, session=stat.session)
        if found != known:
            self.residents[pid], self._has_changed = found, True
        return True
