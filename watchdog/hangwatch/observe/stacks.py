"""A process's stacks, from our own reader where it knows the interpreter, and else from py-spy."""

import time

from msgspec.structs import replace

from hangwatch.cpython.errors import Unreadable
from hangwatch.cpython.py_spy import DumpError
from hangwatch.incident.model import NOT_PYTHON
from hangwatch.linux import procfs
from hangwatch.observe.dumps import dump_stack
from hangwatch.observe.lock_sites import with_lock_sites
from hangwatch.observe.model import ProcessSample
from hangwatch.observe.native import with_native_frames
from hangwatch.observe.programs import program_stack
from hangwatch.observe.sleepers import Sleepers
from hangwatch.observe.stack_model import Glimpse, Stack
from hangwatch.observe.states import StateReader


class StackReader:
    """For one process, until it calls exec. `obstacle` is why our own reader last failed."""

    def __init__(self) -> None:
        self._states: StateReader | None = None
        self.obstacle: str | None = None

    def read_states(self, process: ProcessSample) -> Stack | None:
        """None if only py-spy can help."""
        if not process.python:
            return Stack(pid=process.pid, error=NOT_PYTHON)
        try:
            self._states = self._states or StateReader(process.pid)
            return self._states.read(process)
        except Unreadable as error:
            self._states, self.obstacle = None, str(error)
            return None

    def glimpse(self, process: ProcessSample) -> Glimpse | None:
        """None if our own reader cannot read it."""
        try:
            self._states = self._states or StateReader(process.pid)
            return self._states.glimpse(process)
        except Unreadable:
            self._states = None
            return None


def read_dump(process: ProcessSample, *, deadline: float) -> Stack:
    """From py-spy."""
    try:
        return dump_stack(process, deadline=deadline)
    except DumpError as error:
        is_running = procfs.is_running(process.pid, process.start)
        reason = str(error) if is_running else "it exited before it could be read"
        return Stack(pid=process.pid, error=reason)


def read_stack(
    process: ProcessSample,
    *,
    native: bool,
    deadline: float,
    reader: StackReader | None = None,
    sleepers: Sleepers | None = None,
) -> Stack:
    until = time.monotonic() + deadline
    if native and not process.python:
        return with_lock_sites(process, program_stack(process, sleepers, deadline), sleepers, until)
    stack = (reader or StackReader()).read_states(process) or read_dump(process, deadline=deadline)
    if stack.error or not native:
        return replace(stack, native=native)
    stack = with_native_frames(process, stack, sleepers, deadline)
    return with_lock_sites(process, stack, sleepers, until)
