"""The job at one moment: each process's role, test and wait."""

import re
from functools import cached_property

from hangwatch.incident.model import Role
from hangwatch.judge.catalogue import Kind
from hangwatch.judge.history import History
from hangwatch.judge.job.groups import Group, find_groups
from hangwatch.judge.job.ranks import LAUNCHER_COMMAND, Claim, find_ranks, is_infrastructure
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits.classify import Wait, wait_of
from hangwatch.observe.inside_model import PytestState

WORKER_COMMAND = re.compile(
    r"^\[pytest-xdist|-c import sys;exec\(eval\(sys\.stdin\.readline\(\)\)\)"
)
PYTEST_COMMAND = re.compile(r"^(?:\S+ (?:-\S+ )*?)?(?:\S*/|-m ?)?(?:pytest|py\.test)(?:-3)?(?: |$)")


def pytest_state(process: ProcessHistory) -> PytestState | None:
    return process.sample.heartbeat.pytest if process.sample.heartbeat else None


class JobView:
    def __init__(self, history: History) -> None:
        self.history = history
        self.now = history.now
        self._waits: dict[int, Wait | None] = {}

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
        roles: dict[int, Role] = {}
        for process in self.history.processes.values():
            if process.sample.python and (role := self._pytest_role(process, roles)):
                roles[process.pid] = role
        for pid, role in list(roles.items()):
            parent = self.history.parent(self.history.processes[pid])
            if role == "worker" and parent and parent.sample.python:
                roles.setdefault(parent.pid, "controller")
        return roles

    def _pytest_role(self, process: ProcessHistory, roles: dict[int, Role]) -> Role | None:
        if state := pytest_state(process):
            return state.role
        parent = self.history.parent(process)
        if process.sample.forked and parent and parent.pid in roles:
            return "forked-test" if process.test and _forks_its_tests(parent) else None
        if process.sample.forked and parent and parent.sample.python:
            return None
        if WORKER_COMMAND.search(process.command):
            return "worker"
        if PYTEST_COMMAND.search(process.command):
            return "controller"
        # A script that calls pytest.main() shows only by the variable that pytest sets.
        is_rooted = parent is not None or process.pid == self.history.root
        above = (a.pid in roles or a.has_run_tests for a in self.history.ancestors(process))
        return "controller" if process.has_run_tests and is_rooted and not any(above) else None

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
        return bool(LAUNCHER_COMMAND.search(process.command))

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
        return is_infrastructure(process) or self.kind(process) is Kind.IDLE

    def helpers(self, process: ProcessHistory) -> list[ThreadHistory]:
        """The process's other Python threads that could do some of its work."""
        main, threads = process.main, (t for t in process.threads.values() if t.stack or t.is_cut)
        return [thread for thread in threads if thread is not main and not thread.housekeeping]


def _forks_its_tests(runner: ProcessHistory) -> bool:
    """Under pytest-forked, only the child sets the test's variable."""
    if pytest_state(runner):
        return False
    if runner.main and runner.main.frames and not runner.has_moved:
        return any("pytest_forked" in frame.file for frame in runner.main.frames)
    return "PYTEST_CURRENT_TEST" not in runner.sample.variables and not runner.has_run_tests
