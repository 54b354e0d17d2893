"""Reads what still connects a worker to its owner. A job's pipes are listed, never opened."""

import os

from hangwatch.libraries.matching import roles_of_call
from hangwatch.libraries.pytest import LINK_DESCRIPTORS
from hangwatch.libraries.rules import CodeRole
from hangwatch.linux import procfs
from hangwatch.observe.model import ProcessSample
from hangwatch.observe.observer import STACK_DEADLINE
from hangwatch.observe.stack_model import StackFrame
from hangwatch.observe.stacks import read_stack
from hangwatch.observe.survey import Survey
from hangwatch.orphans.model import Identity, Resident, Ties

_FIRST_PRIVATE = 3
_MAX_PIPES = 256
_ENTRIES_OF_FORKS = (CodeRole.MULTIPROCESSING_CHILD, CodeRole.FORKS_TESTS)


def _is_read(pid: int, fd: int) -> bool:
    flags = procfs.number(procfs.read(f"/proc/{pid}/fdinfo/{fd}"), b"flags", base=8)
    return flags & os.O_ACCMODE == os.O_RDONLY


def _threads(process: Resident) -> list[tuple[StackFrame, ...]]:
    sample = ProcessSample(
        pid=process.pid,
        start=process.start,
        ppid=process.ppid,
        parent=process.ppid,
        name=process.name,
        state="S",
        python=True,
    )
    stack = read_stack(sample, native=False, deadline=STACK_DEADLINE)
    return [thread.frames for thread in stack.threads]


def _frames(process: Resident) -> list[StackFrame]:
    return [frame for frames in _threads(process) for frame in frames]


def is_forked_worker(process: Resident) -> bool:
    """By its stack alone: a worker's entry was called by code that forks."""
    for frames in _threads(process):
        inner: set[CodeRole] = set()
        for frame in frames:
            roles = roles_of_call(frame.file, frame.function)
            if CodeRole.FORKS in roles and not inner.isdisjoint(_ENTRIES_OF_FORKS):
                return True
            inner.update(roles)
    return False


def _entry(process: Resident, frames: list[StackFrame]) -> CodeRole | None:
    roles = {role for frame in frames for role in roles_of_call(frame.file, frame.function)}
    entries = _ENTRIES_OF_FORKS if process.forked else (CodeRole.SPAWNED_CHILD,)
    return next((entry for entry in entries if entry in roles), None)


def read_ties(process: Resident, survey: Survey) -> Ties:
    pid, is_worker = process.pid, process.kind == "worker"
    descriptors = procfs.descriptors(pid)
    if is_worker and any(descriptors.get(fd, "").startswith("socket:") for fd in LINK_DESCRIPTORS):
        return Ties(by_socket=True)
    pipes = [(fd, name) for fd, name in descriptors.items() if name.startswith("pipe:")]
    # A copy of standard output leads to whoever reads the job's log, who may be its reaper.
    private = {name for _, name in pipes} - {name for fd, name in pipes if fd < _FIRST_PRIVATE}
    read = {name for fd, name in pipes[:_MAX_PIPES] if fd >= _FIRST_PRIVATE and _is_read(pid, fd)}
    entry = None
    # With its parent's command line or a title of its own, only its stack says what it is.
    if process.kind is None:
        if not (process.forked or read):
            return Ties(is_no_worker=True)
        if not (entry := _entry(process, frames := _frames(process))):
            return Ties(is_no_worker=bool(frames))
    lifelines = read | {name for fd, name in pipes if fd == 0 and is_worker}
    parents = set(procfs.descriptors(process.ppid).values())
    if not process.forked and parents & (lifelines if is_worker else private):
        return Ties(to_parent=True)
    writers = {writer for name in lifelines for writer in survey.resource(pid, name).writers}
    return Ties(
        parent_unreadable=not parents,
        reads_pipe=bool(read),
        feeders=tuple(Identity(s.pid, s.start) for s in map(procfs.stat, writers - {pid}) if s),
        entry=entry,
    )
