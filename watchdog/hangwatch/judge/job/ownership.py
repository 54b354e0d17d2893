"""Which processes are the running test's own, and not the session's, a module's or another test's.

Only what is known to be the test's counts: later tests may need the rest.
"""

from collections.abc import Iterable

from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory
from hangwatch.libraries.pytest import TEST_VARIABLE


def _stage(process: ProcessHistory) -> str | None:
    """The test and phase that pytest is in, or in which any other process was started."""
    return process.sample.variables.get(TEST_VARIABLE)


def is_from_setup(test: ProcessHistory, process: ProcessHistory) -> bool:
    return test.is_in_setup or process.is_in_setup


def ends_a_shared_fixture(test: ProcessHistory) -> bool:
    state = test.pytest_state
    return bool(state and state.moments and any(state.moments.shared_teardown))


def _topmost(view: JobView, test: ProcessHistory, process: ProcessHistory) -> ProcessHistory | None:
    """Its ancestor that `test` started, or that has lost its parent. None if it is not below.

    A server's children are the server's, whenever they start. A fork server's are its caller's.
    """
    line = [process, *view.history.ancestors(process)]
    if test in line:
        line = line[: line.index(test)]
    elif any(ancestor.pid in view.pytest_roles for ancestor in line):
        return None
    return next((above for above in reversed(line) if not above.is_fork_server), None)


def _was_started_by(view: JobView, test: ProcessHistory, top: ProcessHistory) -> bool:
    if (state := test.pytest_state) and (moments := state.moments):
        born = top.sample.start, top.sample.inner_pid
        edges = moments.began, moments.shared_from, moments.shared_until
        # Without the last pid, the order within one tick of the clock is not known.
        if (top.sample.start, 0) not in edges:
            return born > moments.began and not moments.shared_from < born <= moments.shared_until
    if view.pytest_roles.get(test.pid) == "forked-test":
        return True
    # From outside, a session's fixture cannot be told from the test's own.
    if test.is_in_setup:
        return False
    parent = view.history.parent(top)
    if _stage(top) and not (parent and parent.is_fork_server):
        return _stage(top) == _stage(test)
    # The test was seen in this very phase while the process did not yet exist.
    return test.stage_tick is not None and top.sample.start > test.stage_tick


def owned_by_test(
    view: JobView, test: ProcessHistory, processes: Iterable[ProcessHistory]
) -> set[ProcessHistory]:
    """Those of `processes` that the test running in `test` started, or its own fixtures did."""
    tops = ((process, _topmost(view, test, process)) for process in processes)
    return {process for process, top in tops if top and _was_started_by(view, test, top)}
