"""Which processes are pytest's controller, its xdist workers and its forked tests."""

from hangwatch.incident.model import Role
from hangwatch.judge.history import History
from hangwatch.judge.records import ProcessHistory
from hangwatch.libraries.matching import program_of
from hangwatch.libraries.pytest import TEST_VARIABLE
from hangwatch.libraries.rules import CodeRole, Program

_ROLES: dict[Program | None, Role] = {Program.XDIST_WORKER: "worker", Program.PYTEST: "controller"}


def _forks_its_tests(runner: ProcessHistory) -> bool:
    if runner.pytest_state:
        return False
    if runner.main and runner.main.frames and not runner.has_moved:
        return CodeRole.FORKS_TESTS in runner.roles
    # Under pytest-forked, only the child sets the test's variable.
    return TEST_VARIABLE not in runner.sample.variables and not runner.has_run_tests


def _role(history: History, process: ProcessHistory, roles: dict[int, Role]) -> Role | None:
    if state := process.pytest_state:
        return state.role
    parent = history.parent(process)
    if process.sample.forked and parent and parent.pid in roles:
        return "forked-test" if process.test and _forks_its_tests(parent) else None
    if process.sample.forked and parent and parent.sample.python:
        return None
    if role := _ROLES.get(program_of(process.argv)):
        return role
    # A script that calls pytest.main() shows only by the variable that pytest sets.
    is_rooted = parent is not None or process.pid == history.root
    above = (a.pid in roles or a.has_run_tests for a in history.ancestors(process))
    return "controller" if process.has_run_tests and is_rooted and not any(above) else None


def find_pytest_roles(history: History) -> dict[int, Role]:
    roles: dict[int, Role] = {}
    for process in history.processes.values():
        if process.sample.python and (role := _role(history, process, roles)):
            roles[process.pid] = role
    for pid, role in list(roles.items()):
        parent = history.parent(history.processes[pid])
        if role == "worker" and parent and parent.sample.python:
            roles.setdefault(parent.pid, "controller")
    return roles
