"""Notices that a CI step was cancelled, where the runner signals only the step's shell.

A shell never exits by itself while it waits for a command. So one that is gone while its command
still runs was killed, unless that command is in the background. Any sign of that settles it, since
ending a server that later steps need is worse than missing a cancellation.

The runner's first signal, SIGINT, cannot be seen: the shell only notes it, and goes on waiting.
"""

import os
import re
import signal
from collections.abc import Container, Sequence
from typing import NamedTuple

from hangwatch.injob.supervision import STEP_VARIABLES
from hangwatch.linux import procfs
from hangwatch.linux.procfs import Stat
from hangwatch.watch.run import caller

POLL_SECONDS = 0.25
# `&` makes a command ignore the first, and nohup the second.
_SHIELDS = (signal.SIGINT, signal.SIGHUP)
_BUSY_NS = 5_000_000
_READING = re.compile(rb"pipe|read|select|poll")


class _Shell(NamedTuple):
    """`below` leads from the shell's command down to us. `pipes` are that command's output."""

    stat: Stat
    below: Sequence[Stat]
    pipes: frozenset[str]


class _Sight(NamedTuple):
    """A shell when it was last seen alive. It `is_waking` until it sleeps after a child's exit."""

    cpu_ns: int
    children: Sequence[Stat]
    is_occupied: bool
    is_waking: bool


def _is_asleep(pid: int) -> bool:
    return (stat := procfs.stat(pid)) is not None and stat.state == "S"


def _sight(pid: int, before: _Sight | None) -> _Sight:
    """It `is_occupied` if it runs builtins, or sleeps in one such as `read`. That holds until it
    is seen in another sleep, since a shell that has just woken shows neither sign."""
    was_asleep = _is_asleep(pid)
    cpu_ns, channel = procfs.cpu_ns(pid) or 0, procfs.read(f"/proc/{pid}/wchan")
    children = [c for c in map(procfs.stat, procfs.children(pid)) if c and not c.exited]
    is_busy = before is not None and cpu_ns - before.cpu_ns > _BUSY_NS
    live, is_awake = {child.pid for child in children}, not (was_asleep and _is_asleep(pid))
    is_busy |= before is not None and before.is_occupied and is_awake
    is_waking = before is not None and (
        any(child.pid not in live for child in before.children) or (before.is_waking and is_awake)
    )
    return _Sight(cpu_ns, children, is_busy or bool(_READING.search(channel)), is_waking)


def _was_only_waiting(sight: _Sight | None) -> bool:
    """Otherwise it may have finished its script, as after `wait` for another child."""
    if sight is None or sight.is_waking:
        return False
    return not sight.is_occupied and all(procfs.is_running(c.pid, c.start) for c in sight.children)


class Step:
    """Create it before we close any descriptor. `ignored` are the signals that we started with."""

    def __init__(self, ignored: Container[int]) -> None:
        self._shells = _waiting_shells(ignored)
        self._doubted: set[int] = set()
        self._sights: dict[int, _Sight] = {}
        self._is_cancelled = False
        self.is_cancelled()

    @property
    def is_watched(self) -> bool:
        return bool(self._shells)

    def is_cancelled(self) -> bool:
        """Ask every `POLL_SECONDS`, so that a shell which goes on without us is seen to."""
        for shell in list(self._shells):
            pid, has_gone_on = shell.stat.pid, _has_gone_on(shell)
            sight = _sight(pid, before := self._sights.get(pid))
            if not procfs.is_running(pid, shell.stat.start):
                self._shells.remove(shell)
                was_waiting = pid not in self._doubted and _was_only_waiting(before)
                self._is_cancelled |= was_waiting and all(
                    procfs.is_running(each.pid, each.start) for each in shell.below
                )
                continue
            self._sights[pid] = sight
            if not has_gone_on:
                self._doubted.discard(pid)
            elif pid in self._doubted:
                self._shells.remove(shell)
            else:
                # The next command of our pipeline may not have taken up its pipe yet.
                self._doubted.add(pid)
        return self._is_cancelled


def _waiting_shells(ignored: Container[int]) -> list[_Shell]:
    line = _line_in_step()
    if len(line) < 2 or any(n in ignored and not _ignores(line[-1].pid, n) for n in _SHIELDS):
        return []
    shells = []
    for place, stat in enumerate(line[1:], 1):
        if caller.is_shell(stat.pid):
            if _is_in_background(line[place - 1], stat):
                return []
            shells.append(_Shell(stat, line[:place], _output_pipes(line[place - 1].pid)))
    return shells


def _line_in_step() -> list[Stat]:
    """We and our ancestors, as far up as they are in the step and in our session."""
    line: list[Stat] = []
    for pid in (os.getpid(), *procfs.ancestors(os.getpid())):
        stat = procfs.stat(pid)
        if stat is None or (line and stat.session != line[0].session):
            break
        line.append(stat)
    # Not by our own environment, which a wrapper such as tox may have cleaned.
    while line and not _is_in_step(line[-1].pid):
        line.pop()
    return line


def _is_in_step(pid: int) -> bool:
    entries = b"\0" + procfs.read(f"/proc/{pid}/environ", 2 << 20)
    return any(f"\0{name}=".encode() in entries for name in STEP_VARIABLES)


def _ignores(pid: int, number: int) -> bool:
    return procfs.has_signal(procfs.read(f"/proc/{pid}/status", 1 << 14), b"SigIgn", number)


def _is_in_background(command: Stat, shell: Stat) -> bool:
    """By what `&` does besides ignoring SIGINT, which a wrapper such as timeout undoes."""
    if command.group != shell.group and command.name != "timeout":
        return True  # With job control, `&` leaves no other mark.
    if command.pid == os.getpid() and not _ignores(shell.pid, signal.SIGINT):
        return False
    return _input(command.pid) == os.devnull != _input(shell.pid)


def _has_gone_on(shell: _Shell) -> bool:
    """Whether it has become another program, or runs a later command outside our pipeline."""
    command, pipes, now = shell.below[-1], shell.pipes, procfs.stat(shell.stat.pid)
    children = filter(None, map(procfs.stat, procfs.children(shell.stat.pid)))
    for start, pid in sorted((child.start, child.pid) for child in children if not child.exited):
        if (start, pid) > (command.start, command.pid):
            if _input(pid) not in pipes:
                return True
            pipes |= _output_pipes(pid)
    return now is not None and now.name != shell.stat.name


def _input(pid: int) -> str | None:
    return procfs.link(f"/proc/{pid}/fd/0")


def _output_pipes(pid: int) -> frozenset[str]:
    targets = (procfs.link(f"/proc/{pid}/fd/{fd}") for fd in (1, 2))
    return frozenset(target for target in targets if target and target.startswith("pipe:"))
