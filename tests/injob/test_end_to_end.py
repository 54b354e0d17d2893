"""The plugin with the real watcher."""

import json
import sys

import psutil
import pytest

from tests.injob.jobs import finish, wait_for

RUN = (sys.executable, "-m", "hangwatch", "run", "--")
DEADLINE = {"HANGWATCH_TEST_TIMEOUT": "3"}


def assert_one_test_was_lost(jobs, output, test):
    (path,) = (jobs.folder / "hangwatch-incidents").glob("*.json")
    incident = json.loads(path.read_text())
    assert incident["test"] == f"test_it.py::{test}"
    recent = [done["test"] for worker in incident["workers"] for done in worker["recent"]]
    assert recent == ["test_it.py::test_before"]
    assert "1 failed, 2 passed" in output, output
    (summary,) = (line for line in output.splitlines() if line.startswith("FAILED"))
    ((name, problem),) = jobs.junit_problems()
    assert name == test
    assert incident["cause"] in summary
    assert path.name in problem.get("message")


@pytest.mark.parametrize(
    ("test", "arguments"),
    [
        ("test_first_try", ()),
        ("test_first_try", ("-n1", "--forked")),
        ("test_deaf", ("-n1",)),
        ("test_deaf", ("--forked",)),
    ],
)
def test_one_stuck_test_costs_one_test(jobs, test, arguments):
    chosen = f"test_before or {test} or test_after"
    job = jobs.pytest("stuck_suite.py", "-k", chosen, *arguments, wrapper=RUN, env=DEADLINE)
    assert_one_test_was_lost(jobs, finish(job), test)
    assert job.returncode == 1


def test_the_option_needs_no_wrapper(jobs):
    chosen = "test_before or test_first_try or test_after"
    job = jobs.pytest("stuck_suite.py", "-k", chosen, "--hangwatch", env=DEADLINE)
    assert_one_test_was_lost(jobs, finish(job), "test_first_try")


def test_the_options_watcher_is_detached_and_exits_with_pytest(jobs):
    job = jobs.pytest("small_suite.py", "-k", "test_watched", "--hangwatch", "-n1")
    assert "1 passed" in finish(job)
    watcher = int((jobs.folder / "watcher").read_text())
    wait_for(lambda: not is_running(watcher))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
