"""The watcher's end, given bad data."""

import os
import shutil
import signal
import struct
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hangwatch.injob import layout
from hangwatch.observe.channel import Channel
from hangwatch.observe.inside_model import Section
from tests.injob.jobs import channel_descriptors, paused

IN_SECTION = "hangwatch.beat()\nwith hangwatch.section('good', 5): pause()"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture
def opened(jobs):
    """A channel, and its file to write to as the job could."""
    pid = paused(jobs.python(IN_SECTION))
    with open(f"/proc/{pid}/fd/{channel_descriptors(pid)[0]}", "r+b", buffering=0) as file:
        yield jobs.channel(pid), file.fileno()


def pytest_record(**changed):
    fields = dict.fromkeys(layout.PYTEST_FIELDS, "") | {"role": "worker"}
    return layout.pack(*(fields | changed).values())


def test_torn_or_senseless_sections_keep_the_last_good_value(opened):
    channel, fd = opened
    assert channel.read().sections == (Section(1, "good", 5),)
    for record in [
        layout.pack("2", "2", "torn", "9")[:-1] + b"8",
        b"\xff" * 8,
        layout.pack("2", "2", "cut short"),
        layout.pack("9" * 5000),
        *(layout.pack("2", "2", "name", timeout) for timeout in ("nan", "-1", "inf", "0", "x")),
    ]:
        os.pwrite(fd, record, layout.SECTIONS_SLOT * layout.SLOT_BYTES)
        assert channel.read().sections == (Section(1, "good", 5),)


def test_senseless_pytest_state_is_ignored(opened):
    channel, fd = opened
    os.pwrite(fd, struct.pack("=Q", 1 << 16 | signal.SIGKILL << 8), layout.PHASE_WORD * 8)
    bad = {"role": "king", "timeout": "nan", "attempt": "-1"}
    for name, value in bad.items():
        os.pwrite(fd, pytest_record(**{name: value}), layout.PYTEST_SLOT * layout.SLOT_BYTES)
        assert channel.read().pytest is None
    os.pwrite(fd, pytest_record(test="bad \udcff byte"), layout.PYTEST_SLOT * layout.SLOT_BYTES)
    state = channel.read().pytest
    assert (state.test, state.interrupt_signal) == ("bad \\udcff byte", None)
    os.pwrite(fd, b"\xff" * 8, layout.PHASE_WORD * 8)
    assert channel.read().pytest is None


field = st.sampled_from(["", "0", "1", "4", "9" * 17, "1e999", "worker", "call"]) | st.text()


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    slot=st.integers(1, layout.FIRST_VERDICT_SLOT),
    record=st.binary() | st.lists(field, max_size=11).map(lambda fields: layout.pack(*fields)),
    posted=st.binary(min_size=8, max_size=8),
)
def test_no_bytes_make_the_watcher_raise(opened, slot, record, posted):
    channel, fd = opened
    os.pwrite(fd, record, slot * layout.SLOT_BYTES)
    os.pwrite(fd, posted, layout.VERDICTS_WORD * 8)
    channel.post_verdict("test", "message")
    assert channel.read().beats == 1
    assert channel.recent_tests(3) == ()


def test_a_flood_of_sections_is_bounded(jobs):
    job = jobs.python("[hangwatch.section('😀' * 999, 5).__enter__() for _ in range(200)]; pause()")
    heartbeat = jobs.channel(paused(job)).read()
    assert (len(heartbeat.sections), heartbeat.sections_entered) == (layout.MAX_SECTIONS, 200)


def test_the_channel_cannot_be_truncated(opened):
    with pytest.raises(PermissionError):
        os.ftruncate(opened[1], 0)


def test_only_a_processs_own_channel_is_accepted(jobs, opened):
    fd = opened[1]
    job = jobs.python("os.dup2(os.memfd_create('hangwatch'), 99); pause()", pass_fds=[fd])
    pid = paused(job)
    assert set(channel_descriptors(pid)) >= {fd, 99}
    assert [Channel.open(pid, number) for number in (fd, 99, 0, 1234)] == [None] * 4


@as_root
def test_another_users_file_is_refused(jobs):
    pid = paused(jobs.python(IN_SECTION))
    (fd,) = channel_descriptors(pid)
    os.chown(f"/proc/{pid}/fd/{fd}", 65534, -1)
    assert Channel.open(pid, fd) is None


@as_root
@pytest.mark.skipif(not shutil.which("unshare"), reason="needs unshare")
def test_a_process_in_another_pid_namespace_is_heard(jobs):
    code = "import hangwatch, os; hangwatch.beat(); print(os.getpid(), flush=True); input()"
    job = jobs.start("unshare", "--pid", "--fork", sys.executable, "-c", code)
    assert paused(job) == 1
    with open(f"/proc/{job.pid}/task/{job.pid}/children") as children:
        assert jobs.channel(int(children.read())).read().beats == 1
