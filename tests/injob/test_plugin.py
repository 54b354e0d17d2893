"""What the plugin reports, and that it stays out of the way."""

import os
import pty
import signal
import sys

import pytest

from tests.injob.jobs import finish, paused, resume, wait_for

# pytest-rerunfailures starts a thread of its own.
UNTOUCHED = ("-k", "untouched", "-W", "error", "-p", "no:rerunfailures")


def test_unwatched_run_is_untouched(jobs):
    job = jobs.pytest("small_suite.py", *UNTOUCHED, "-q")
    output = finish(job)
    assert job.returncode == 0, output
    assert "hangwatch" not in output
    assert set(os.listdir(jobs.folder)) <= {"test_it.py", "pytest.ini", "junit.xml", "__pycache__"}


def test_bad_markers_say_what_is_wrong(jobs):
    finish(jobs.pytest("small_suite.py", "-k", "marker"))
    messages = {name: problem.text for name, problem in jobs.junit_problems()}
    assert "write stall_timeout=... or timeout=..., not 60" in messages["test_marker_positional"]
    assert "unknown argument 'timout'" in messages["test_marker_misspelt"]
    assert "timeout: 'soon' is not a duration" in messages["test_marker_text"]
    assert "stall_timeout: a timeout must be" in messages["test_marker_negative"]


def test_controller_worker_and_forked_child_each_report(jobs):
    arguments = ("-n1", "--forked", "-k", "test_before or test_call")
    job = jobs.pytest("stuck_suite.py", *arguments, watched=True)
    channels = [jobs.channel(pid) for pid in jobs.lineage(jobs.stuck("call"), job)]
    child, worker, controller = (channel.read().pytest for channel in channels)
    assert (child.role, child.phase) == ("forked-test", "call")
    assert (worker.role, worker.interrupt_signal) == ("worker", None)
    for state in child, worker:
        assert (state.worker, state.test, state.attempt) == ("gw0", "test_it.py::test_call", 2)
        assert (state.stall_timeout, state.timeout) == (300, 1800)
    assert (controller.role, controller.phase, controller.test) == ("controller", "idle", None)
    for channel in channels[:2]:
        assert [test.test for test in channel.recent_tests(5)] == ["test_it.py::test_before"]


def test_each_rerun_is_a_new_attempt(jobs):
    job = jobs.pytest("stuck_suite.py", "-k", "test_call", "--reruns=1", watched=True)
    channel = jobs.channel(jobs.stuck("call"))
    first = channel.read().pytest
    channel.post_verdict(first.test, "stuck")
    os.kill(job.pid, signal.SIGURG)
    jobs.stuck("call")
    second = channel.read().pytest
    assert (second.test, second.attempt) == (first.test, first.attempt + 1)
    assert second.changes > first.changes
    assert [test.outcome for test in channel.recent_tests(5)] == ["rerun"]


def test_other_forks_report_no_pytest_state(jobs):
    job = jobs.pytest("stuck_suite.py", "-k", "test_helper", watched=True)
    heartbeat = jobs.channel(jobs.stuck("helper")).read()
    assert (heartbeat.beats, heartbeat.pytest) == (1, None)
    assert jobs.channel(job.pid).read().pytest.test == "test_it.py::test_helper"


def test_nested_pytest_leaves_the_outer_state_alone(jobs):
    env = {"MARKS": str(jobs.folder)}
    jobs.pytest("stuck_suite.py", "-k", "test_nested", watched=True, env=env)
    state = jobs.channel(jobs.stuck("call")).read().pytest
    assert (state.test, state.phase, state.attempt) == ("test_it.py::test_nested", "call", 1)
    assert "test_inner" not in jobs.ledger.read_text()


def test_collection_and_finish_are_reported(jobs):
    (jobs.folder / "test_slow.py").write_text("import __main__; __main__.pause()")
    arguments = ["-s", "-pno:terminal", "-pno:cacheprovider", "-Werror"]
    job = jobs.python(f"import pytest; pytest.main({arguments}); pause()")
    channel = jobs.channel(paused(job))
    assert channel.read().pytest.phase == "collection"
    resume(job)
    paused(job)
    assert channel.read().pytest.phase == "finish"


def test_greeting_arms_the_next_phase(jobs):
    job = jobs.pytest("stuck_suite.py", "-k", "test_twice or test_after")
    channel = jobs.channel(jobs.stuck("call"))
    channel.greet(os.getpid(), str(jobs.ledger))
    (jobs.folder / "release-call").touch()
    jobs.stuck("teardown")
    assert channel.read().pytest.interrupt_signal == signal.SIGURG
    (jobs.folder / "release-teardown").touch()
    finish(job)
    assert jobs.ledger.read_text().count("test_after") == 2


@pytest.mark.parametrize(
    ("option", "on_terminal", "expected"),
    [("--pdb", True, True), ("--pdb", False, False), ("-q", True, False)],
)
def test_stands_down_for_a_debugger_on_a_terminal(jobs, option, on_terminal, expected):
    master, terminal = pty.openpty()
    with open(master), open(terminal):
        stdin = {"stdin": terminal} if on_terminal else {}
        jobs.pytest("stuck_suite.py", "-k", "test_call", option, watched=True, **stdin)
        assert jobs.channel(jobs.stuck("call")).read().pytest.stands_down is expected


def test_stands_down_at_a_breakpoint_on_a_terminal(jobs):
    (jobs.folder / "test_it.py").write_text(
        "import os, pathlib\n"
        "def test_it(): pathlib.Path('stuck-pdb').write_text(str(os.getpid())); breakpoint()"
    )
    master, terminal = pty.openpty()
    with open(master), open(terminal):
        jobs.start(sys.executable, "-m", "pytest", watched=True, stdin=terminal)
        channel = jobs.channel(jobs.stuck("pdb"))
        assert wait_for(lambda: channel.read().pytest.stands_down)


def test_run_goes_on_if_the_watcher_cannot_start(jobs):
    env = {"HANGWATCH_STALL_TIMEOUT": "soon"}
    job = jobs.pytest("small_suite.py", "--hangwatch", *UNTOUCHED, env=env)
    output = finish(job)
    assert "going on without a watcher" in output
    assert job.returncode == 0, output
