"""A sample that follows pulses is dated by them, and weighed over its own process's time."""

import pytest

from hangwatch.judge.history import History
from hangwatch.judge.progress.activity import Activity
from hangwatch.observe.model import ProcessSample, Pulse, Snapshot, ThreadSample

SECOND = 10**9


def whole(time, run_ns, state="S"):
    thread = ThreadSample(tid=1, name="job", state=state, run_ns=run_ns, sleeps=run_ns // SECOND)
    sample = ProcessSample(
        pid=1, start=1, ppid=0, parent=0, name="job", state=state, threads=(thread,), cpu_ns=run_ns
    )
    return Snapshot(time=time, root=1, processes=(sample,))


def after_pulses(run_times, last):
    """One pulse every two seconds."""
    history = History(longest_step=3, longest_gap=60)
    history.add_snapshot(whole(100, 0))
    for number, run_ns in enumerate(run_times, start=1):
        pulses = (Pulse(pid=1, run_ns={1: run_ns}),)
        history.add_snapshot(
            Snapshot(time=100 + 2 * number, root=1, is_partial=True, pulses=pulses)
        )
    history.add_snapshot(last)
    return history.processes[1].main


@pytest.mark.parametrize(
    ("last", "at"),
    [(whole(108, 4 * SECOND), 4), (whole(108, 5 * SECOND), 8), (whole(108, 4 * SECOND, "R"), 8)],
    ids=["slept since", "ran since", "waits for a CPU"],
)
def test_work_is_dated_by_the_last_pulse_that_found_it(last, at):
    thread = after_pulses([2 * SECOND, 4 * SECOND, 4 * SECOND], last)
    assert thread.last[Activity.COMPUTE] == thread.woke_at == pytest.approx(at, abs=0.01)


def test_a_rate_is_taken_since_the_last_sample_and_not_the_last_pulse():
    thread = after_pulses([SECOND] * 9, whole(120, SECOND))
    assert thread.last.keys() == {Activity.SOME_CPU}
