"""The job at one moment: each process's role, test and wait."""

import itertools
from collections.abc import Hashable
from functools import cached_property

from hangwatch.incident.model import Role
from hangwatch.judge.history import History
from hangwatch.judge.job.groups import Group, find_groups
from hangwatch.judge.job.ranks import Claim, find_ranks
from hangwatch.judge.job.respawns import CrashLoop, find_crash_loop, is_worker, program_key
from hangwatch.judge.job.roles import find_pytest_roles
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits.classify import wait_of
from hangwatch.judge.waits.model import Wait
from hangwatch.libraries.matching import program_of
from hangwatch.libraries.rules import Kind, Program


class JobView:
    """Each answer is worked out when it is first asked for, so make a new view for each moment."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.now = history.now
        self._waits: dict[int, Wait | None] = {}
        self._crash_loops: dict[int, CrashLoop | None] = {}

    def at_present(self) -> "JobView":
        """A view of the present moment, for a job in which nobody's role has changed."""
        view = JobView(self.history)
        view.groups, view.claims, view.group_of = self.groups, self.claims, self.group_of
        view.pytest_roles = self.pytest_roles
        return view

    @cached_property
    def _all_claims(self) -> dict[int, Claim]:
        return find_ranks(self.history)

    @cached_property
    def groups(self) -> list[Group]:
        return find_groups(self.history, self._all_claims)

    @cached_property
    def claims(self) -> dict[int, Claim]:
        return self._all_claims | {
            pid: c for group in self.groups for pid, c in group.claims.items()
        }

    @cached_property
    def group_of(self) -> dict[int, Group]:
        return {rank.pid: group for group in self.groups for rank in group.ranks}

    @cached_property
    def pytest_roles(self) -> dict[int, Role]:
        return find_pytest_roles(self.history)

    def role(self, process: ProcessHistory) -> Role:
        role = self.pytest_roles.get(process.pid)
        group = self.group_of.get(process.pid)
        if process.pid in self.claims and (
            role is None or (group and len(group.ranks) > 1 and role == "controller")
        ):
            return "rank"
        launches = any(group.launcher is process for group in self.groups)
        if role is None and (launches or self.is_known_launcher(process)):
            return "launcher"
        return role or "helper"

    def is_known_launcher(self, process: ProcessHistory) -> bool:
        return program_of(process.argv) is Program.LAUNCHER

    def rank(self, process: ProcessHistory) -> int | None:
        return self.claims[process.pid].rank if process.pid in self.claims else None

    def test_process(self, runner: ProcessHistory) -> ProcessHistory:
        """The process in which `runner`'s current test runs: itself, or its fork."""
        forks = (c for c in self.history.children(runner) if c.alive)
        return next((c for c in forks if self.pytest_roles.get(c.pid) == "forked-test"), runner)

    def test(self, process: ProcessHistory) -> str | None:
        """The test that a pytest process runs, or that started any other process."""
        if process.pid in self.pytest_roles:
            return process.test or self.test_process(process).test
        above = (
            a.test for a in self.history.ancestors(process) if a.test_since <= process.first_seen
        )
        return process.test or next(filter(None, above), None)

    def crash_loop(self, parent: ProcessHistory) -> CrashLoop | None:
        if parent.pid not in self._crash_loops:
            self._crash_loops[parent.pid] = find_crash_loop(self.history, parent)
        return self._crash_loops[parent.pid]

    def is_doomed(self, process: ProcessHistory) -> bool:
        """Whether it, or a process above it, is one more turn of a crash loop."""
        line = [process, *self.history.ancestors(process)]
        loops = ((child, self.crash_loop(parent)) for child, parent in itertools.pairwise(line))
        return any(loop and loop.dooms(child, self.now) for child, loop in loops)

    @cached_property
    def _first_exits(self) -> dict[Hashable, float]:
        dead = (p for p in self.history.processes.values() if not p.alive)
        latest_first = sorted(dead, key=lambda process: -process.exited_at)
        return {(p.sample.parent, program_key(p)): p.exited_at for p in latest_first}

    def is_rerun(self, process: ProcessHistory) -> bool:
        """Whether its parent has run the same command before, as a polling loop does."""
        if is_worker(process):
            return False
        first = self._first_exits.get((process.sample.parent, program_key(process)))
        is_young = min(process.exited_at, self.now) - process.first_seen <= self.history.short_cycle
        if (parent := self.history.parent(process)) and parent.deeds.is_retrying:
            # Its earlier tries may all still be waiting.
            first = first or parent.deeds.vain_since
        return first is not None and first <= process.first_seen and is_young

    def named_children(self, parent: ProcessHistory, wait: Wait) -> list[ProcessHistory]:
        """Those that a wait is known to be for. A shell waits for any, but means its command."""
        live = [child for child in self.history.children(parent) if child.alive]
        if wait.child:
            return [child for child in live if child.sample.inner_pid == wait.child]
        if wait.kind is not Kind.CHILD or parent.sample.python:
            return []
        commands = [c for c in live if not (c.sample.is_background or c.program is Program.NAP)]
        return commands if any(child.sample.is_background for child in live) else []

    def thread_wait(self, process: ProcessHistory, thread: ThreadHistory) -> Wait | None:
        if (tid := thread.sample.tid) not in self._waits:
            self._waits[tid] = wait_of(process, thread, self.history.stdin, self.now)
        return self._waits[tid]

    def wait(self, process: ProcessHistory) -> Wait | None:
        return self.thread_wait(process, process.main) if process.main else None

    def kind(self, process: ProcessHistory) -> Kind | None:
        return wait.kind if (wait := self.wait(process)) else None

    def is_idle(self, process: ProcessHistory) -> bool:
        """Idle by design: nobody waits for it, and it waits for nobody."""
        return process.is_infrastructure or self.kind(process) is Kind.IDLE

    def helpers(self, process: ProcessHistory) -> list[ThreadHistory]:
        """The process's other Python threads that could do some of its work."""
        main, threads = process.main, (t for t in process.threads.values() if t.stack or t.is_cut)
        return [thread for thread in threads if thread is not main and not thread.housekeeping]
