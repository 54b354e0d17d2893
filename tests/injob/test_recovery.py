"""A stuck test fails with the posted verdict, however it is ended, and pytest goes on."""

import os
import re
import signal

import pytest

from tests.injob.jobs import finish

VERDICT = "hangwatch: no-progress: stuck in <hang> & waiting (incident: /incidents/1.json)"
MODES = {"plain": (), "xdist": ("-n1",), "forked": ("--forked",), "both": ("-n1", "--forked")}


def start(jobs, test, *arguments, watched=True):
    chosen = f"test_before or {test} or test_after"
    return jobs.pytest("stuck_suite.py", "-k", chosen, *arguments, watched=watched)


def post(jobs, job, pid):
    state = jobs.channel(pid).read().pytest
    for member in jobs.lineage(pid, job):
        jobs.channel(member).post_verdict(state.test, VERDICT)
    return state


def interrupt(jobs, job, place):
    pid = jobs.stuck(place)
    state = post(jobs, job, pid)
    os.kill(pid, state.interrupt_signal)
    return state


def assert_carries_verdict(jobs, job, test, passed=2):
    output = finish(job)
    assert job.returncode == 1, output
    assert re.search(rf"^(FAILED|ERROR) \S+::{test} - {re.escape(VERDICT)}$", output, re.M), output
    assert f"_\n{VERDICT}\n" in re.sub(r"\[gw\d\] linux.*\n", "", output)
    assert f"{passed} passed" in output, output
    assert "CRASHED" not in output
    assert "crashed while running" not in output
    problems = jobs.junit_problems()
    assert {name for name, _ in problems} == {test}
    for _, problem in problems:
        assert VERDICT in problem.get("message")
        assert problem.text.startswith(VERDICT)
        assert f"{VERDICT}\n\n{VERDICT}" not in problem.text
    return output


@pytest.mark.parametrize("mode", MODES)
def test_interrupted_test_is_torn_down(jobs, mode):
    job = start(jobs, "test_call", *MODES[mode])
    assert interrupt(jobs, job, "call").interrupt_signal == signal.SIGURG
    output = assert_carries_verdict(jobs, job, "test_call")
    assert 'hang("call")' in output
    assert (jobs.folder / "torn-down").exists()


@pytest.mark.parametrize("mode", ["xdist", "forked", "both"])
def test_killed_test_process(jobs, mode):
    job = start(jobs, "test_call", *MODES[mode])
    pid = jobs.stuck("call")
    post(jobs, job, pid)
    os.kill(pid, signal.SIGKILL)
    assert_carries_verdict(jobs, job, "test_call")


def test_workers_killed_together_each_get_their_own_verdict(jobs):
    job = jobs.pytest("stuck_suite.py", "-n2", "-k", "test_call or test_setup", watched=True)
    pids = {f"test_{place}": jobs.stuck(place) for place in ("call", "setup")}
    for test in pids:
        jobs.channel(job.pid).post_verdict(f"test_it.py::{test}", f"verdict on {test}")
    for pid in pids.values():
        os.kill(pid, signal.SIGKILL)
    finish(job)
    messages = {name: problem.get("message") for name, problem in jobs.junit_problems()}
    assert messages == {test: f"verdict on {test}" for test in pids}


@pytest.mark.parametrize("watched", [True, False], ids=["watched", "watcher-came-late"])
@pytest.mark.parametrize("phase", ["setup", "call", "teardown"])
def test_each_phase_can_be_interrupted(jobs, phase, watched):
    job = jobs.pytest("stuck_suite.py", "-k", f"test_{phase}", watched=watched)
    state = interrupt(jobs, job, phase)
    assert state.phase == phase
    assert state.interrupt_signal == (signal.SIGURG if watched else signal.SIGINT)
    finish(job)
    assert job.returncode == 1
    assert (jobs.folder / "torn-down").exists()


@pytest.mark.parametrize(("phase", "passed"), [("setup", 2), ("call", 2), ("teardown", 3)])
def test_pytest_goes_on_after_a_late_watchers_sigint(jobs, phase, passed):
    job = start(jobs, f"test_{phase}", watched=False)
    interrupt(jobs, job, phase)
    assert_carries_verdict(jobs, job, f"test_{phase}", passed)


@pytest.mark.parametrize("watched", [True, False])
def test_busy_loop_is_interrupted_where_python_has_no_line_number(jobs, watched):
    job = start(jobs, "test_spins", "--tb=short", watched=watched)
    interrupt(jobs, job, "call")
    assert "in spin" in assert_carries_verdict(jobs, job, "test_spins")


def test_second_signal_interrupts_a_stuck_teardown(jobs):
    job = start(jobs, "test_twice")
    interrupt(jobs, job, "call")
    os.kill(jobs.stuck("teardown"), signal.SIGURG)
    assert_carries_verdict(jobs, job, "test_twice")


@pytest.mark.parametrize("test", ["test_expected", "test_swallows", "test_legacy"])
def test_a_test_with_a_verdict_never_passes(jobs, test):
    job = start(jobs, test, "--timeout=100")
    interrupt(jobs, job, "call")
    assert_carries_verdict(jobs, job, test)


def test_failure_from_an_ended_child_carries_the_verdict(jobs):
    job = start(jobs, "test_child")
    child = jobs.stuck("child")
    post(jobs, job, job.pid)
    os.kill(child, signal.SIGKILL)
    assert "assert -9 == 0" in assert_carries_verdict(jobs, job, "test_child")


@pytest.mark.parametrize("mode", ["plain", "xdist"])
def test_verdict_does_not_outlive_its_attempt(jobs, mode):
    job = start(jobs, "test_first_try", "--reruns=1", *MODES[mode])
    interrupt(jobs, job, "call")
    output = finish(job)
    assert job.returncode == 0
    assert "3 passed" in output
    assert "1 rerun" in output


def test_stray_signal_and_another_tests_verdict_do_nothing(jobs):
    job = start(jobs, "test_call")
    pid = jobs.stuck("call")
    jobs.channel(pid).post_verdict("test_it.py::test_after", VERDICT)
    os.kill(pid, signal.SIGURG)
    (jobs.folder / "release-call").touch()
    assert "3 passed" in finish(job)
    assert job.returncode == 0


def test_ctrl_c_without_a_verdict_still_ends_the_run(jobs):
    job = start(jobs, "test_call")
    os.kill(jobs.stuck("call"), signal.SIGINT)
    finish(job)
    assert job.returncode == pytest.ExitCode.INTERRUPTED


def test_crash_without_a_verdict_is_reported_as_before(jobs):
    job = start(jobs, "test_call", "--forked")
    os.kill(jobs.stuck("call"), signal.SIGKILL)
    assert "CRASHED with signal 9" in finish(job)
