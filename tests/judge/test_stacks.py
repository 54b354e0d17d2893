"""What the judge makes of a real process's dump."""

import pytest

from hangwatch.judge.stacks import read_threads, sets_alarm
from hangwatch.observe.stacks import read_stack
from tests.processes import blocked_in, sample, start


def dump(pid):
    return read_stack(sample(pid), native=False, deadline=60)


def test_only_the_users_frames_are_marked_and_quoted(sandbox):
    job = start(sandbox, "import queue\nprint(flush=True)\nqueue.Queue().get()")
    blocked_in(job.pid, "futex")
    [(_, thread)] = read_threads(dump(job.pid), "")
    marks = [(frame.user, frame.source) for frame in thread.frames]
    assert marks == [(False, None), (False, None), (True, "queue.Queue().get()")]


@pytest.mark.parametrize(("line", "expected"), [("signal.alarm(999)", True), ("", False)])
def test_an_alarm_is_found_in_the_users_source(sandbox, line, expected):
    job = start(sandbox, f"import signal, time\n{line}\nprint(flush=True)\ntime.sleep(1000)")
    blocked_in(job.pid, "sleep")
    assert sets_alarm(dump(job.pid), "") == expected


@pytest.mark.parametrize(("end", "is_user"), [("site-packages/a/b.py", False), ("job.py", True)])
def test_a_path_that_is_cut_short_is_judged_by_its_end(sandbox, end, is_user):
    path = f"/{'deep/' * 100}{end}"
    job = start(
        sandbox,
        f"import time\nprint(flush=True)\nexec(compile('time.sleep(1000)', {path!r}, 'exec'))",
    )
    blocked_in(job.pid, "sleep")
    [(_, thread)] = read_threads(dump(job.pid), "")
    assert (thread.frames[0].file[-1], thread.frames[0].user) == ("…", is_user)
