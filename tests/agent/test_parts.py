"""The agent's parts, one at a time: its files, its log, its reads and its reaper."""

import contextlib
import os
import threading
import time

import msgspec
import pytest

from hangwatch.bus.control import epoch
from hangwatch.config.settings import Settings
from hangwatch.incident import store
from hangwatch.incident.model import Job, Process
from hangwatch.incident.reading import read_incident
from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.linux.timed_reader import TimedReader
from hangwatch.orphans.model import Orphan, Resident
from hangwatch.orphans.reasons import OrphanCode, OrphanReason
from hangwatch.watch.context import blank_incident
from hangwatch.watch.reaper import END, Batch, reap
from hangwatch_agent.archive import Archive
from hangwatch_agent.metrics import Metrics
from hangwatch_agent.orphans import Sighting
from hangwatch_agent.reporter import AgentReporter
from hangwatch_agent.state import FILE_NAME, State, load_state
from tests.support import is_running, wait_for

NO_SUCH_PID = 1 << 23


def save(folder, uid=0, age=0, pid=NO_SUCH_PID, **fields):
    blank = blank_incident("stall", Job(pid=1, command="pytest", uid=uid))
    processes = (Process(pid=pid, ppid=1, role="helper"),)
    path = store.save(folder, msgspec.structs.replace(blank, processes=processes, **fields))
    os.utime(path, (time.time() - age,) * 2)
    return path


def reporter_in(folder):
    settings = Settings(incident_dir=str(folder))
    return contextlib.closing(AgentReporter(settings, Archive(folder), Metrics(None)))


def test_pruning_takes_the_old_and_then_the_noisiest_users(tmp_path):
    expired, quiet = save(tmp_path, 1, age=1000), save(tmp_path, 1, age=90)
    noisy = [save(tmp_path, 2, age=age) for age in (40, 30, 20, 10)]
    (foreign := tmp_path / "notes.json").write_text("{}")
    os.mkfifo(pipe := tmp_path / "pipe.json")
    (link := tmp_path / "link.json").symlink_to(expired)
    assert Archive(tmp_path).prune(100, 3 * quiet.stat().st_size) == 3
    assert set(tmp_path.iterdir()) == {quiet, *noisy[2:], foreign, pipe, link}


def test_an_interrupted_ending_is_settled(tmp_path):
    gone = save(tmp_path, status="ending")
    alive = save(tmp_path, status="ending", pid=os.getpid())
    with reporter_in(tmp_path):
        found = [(i.status, i.revision) for i in map(read_incident, (gone, alive))]
    assert found == [("ended", 2), ("reported", 2)]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [(b'{"format_version": 2}', "its format is version 2"), (b'{"format_ver', "truncated")],
)
def test_unusable_state_is_named_and_skipped(tmp_path, capfd, data, complaint):
    (tmp_path / FILE_NAME).write_bytes(data)
    with reporter_in(tmp_path) as reporter:
        assert load_state(tmp_path, reporter) == State()
    assert complaint in capfd.readouterr().err


@pytest.mark.parametrize(("saved_in", "kills"), [(epoch(), ((1, 2),)), ("another boot", ())])
def test_state_holds_for_one_boot(tmp_path, saved_in, kills):
    (tmp_path / FILE_NAME).write_bytes(msgspec.json.encode(State(epoch=saved_in, kills=((1, 2),))))
    with reporter_in(tmp_path) as reporter:
        assert load_state(tmp_path, reporter).kills == kills


@pytest.mark.parametrize(
    ("stored", "why"),
    [
        ({"reason": "left by a job that has ended"}, OrphanReason(OrphanCode.OUTLIVED_JOB)),
        (
            {"reason": "a rank started by a test whose pytest is gone"},
            OrphanReason(OrphanCode.TEST_RANK),
        ),
        ({"reason": "other words"}, OrphanReason(OrphanCode.STORED, "other words")),
        ({"reason": "", "coded_reason": ["descendant", 7]}, OrphanReason(OrphanCode.DESCENDANT, 7)),
    ],
)
def test_a_stored_orphan_keeps_its_reason_with_or_without_a_code(stored, why):
    rest = {"process": [8, 8], "root": [7, 7], "family": "", "since": 1}
    assert msgspec.convert(stored | rest, Sighting).why == why


def test_a_jobs_text_stays_on_one_log_line(tmp_path, capfd):
    with reporter_in(tmp_path) as reporter:
        reporter.warn("test\n<0>forged\x1b[2J")
    assert capfd.readouterr().err == "hangwatch-agent: test\\n<0>forged\\x1b[2J\n"


def test_the_reaper_checks_who_has_the_pid_now(sandbox):
    bystander = procfs.stat(sandbox.start("sleep", "1000").pid)
    judged = Resident(pid=bystander.pid, start=bystander.start - 1, ppid=1)
    orphan = Orphan(judged, OrphanReason(OrphanCode.WORKER), judged.identity, "")
    batch = Batch([orphan], Settings(), END)
    with reporter_in(sandbox.folder) as reporter:
        assert reap(batch, ProcessTable(), reporter) is None
    assert is_running(bystander.pid)


def test_a_read_that_blocks_holds_up_no_other():
    reader, release = TimedReader(0.05), threading.Event()
    assert reader.call("stuck", release.wait) is None
    assert wait_for(lambda: reader.call("other", lambda: 7)) == 7
    release.set()
    assert wait_for(lambda: reader.call("stuck", lambda: False)) is True
