"""The channel between a job and its watcher, with the release at one end or the other."""

import fcntl
import json
import os
import signal

import pytest

from hangwatch.observe.channel import Channel
from tests.compat import probes
from tests.compat.released import DATA, assert_keeps, load
from tests.support import PATIENCE

FROM_JOB = load("channel/from-job.json")
WITH_WATCHERS_PART = load("channel/with-watchers-part.json")
WORDS, SECTIONS, PYTEST, LEDGER, GREETING, VERDICT = "0", "1", "2", "3", "5", "6"
MAGIC_AT, PID_AT, BEATS_AT, PHASE_AT, WATCHERS_WORDS_AT = range(0, 40, 8)


def words(channel):
    return bytes.fromhex(channel["slots"][WORDS]).ljust(48, b"\0")


def write_slots(fd, channel, slots):
    for slot in slots:
        os.pwrite(fd, bytes.fromhex(channel["slots"][slot]), int(slot) * probes.SLOT_BYTES)


@pytest.fixture
def released_job(cleanup):
    """This process holds the released job's bytes. The descriptor, and our watcher's end."""
    fd = os.memfd_create("hangwatch", os.MFD_ALLOW_SEALING)
    cleanup.callback(os.close, fd)
    os.ftruncate(fd, FROM_JOB["size"])
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
    # The ledger's slot names a descriptor, which here would be one of pytest's.
    write_slots(fd, FROM_JOB, FROM_JOB["slots"].keys() - {LEDGER})
    os.pwrite(fd, os.getpid().to_bytes(8, "little"), PID_AT)
    channel = Channel.open(os.getpid(), fd)
    cleanup.callback(channel.close)
    return fd, channel


def test_our_watcher_reads_a_released_job(released_job):
    heard = released_job[1].read()
    assert (heard.beats, heard.sections_entered) == (3, 2)
    assert [(s.name, s.timeout) for s in heard.sections] == [("epoch", None), ("checkpoint", 900)]
    assert heard.recorder_socket.startswith("/proc/self/fd/")
    state = heard.pytest
    assert (state.role, state.test, state.phase) == ("controller", probes.VERDICT[0], "call")
    assert (state.attempt, state.stall_timeout, state.timeout) == (1, 600, 1800)
    assert (state.interrupt_signal, state.stands_down) == (signal.SIGURG, False)


def test_our_watcher_writes_what_a_released_job_reads(released_job):
    fd, channel = released_job
    channel.greet(*probes.GREETING)
    channel.post_verdict(*probes.VERDICT)
    ours = probes.channel_bytes(os.getpid(), fd)
    for slot in (GREETING, VERDICT):
        assert ours["slots"][slot] == WITH_WATCHERS_PART["slots"][slot]
    assert words(ours)[BEATS_AT:48] == words(WITH_WATCHERS_PART)[BEATS_AT:48]


def test_our_job_writes_what_a_released_watcher_reads(sandbox):
    watched = {"HANGWATCH_WATCHER": str(os.getpid()), "HANGWATCH_LEDGER_FILE": "ledger.jsonl"}
    job, fd = probes.start_speaker(sandbox, **watched)
    ours = probes.channel_bytes(job.pid, fd)
    slots = {slot: FROM_JOB["slots"][slot] for slot in (SECTIONS, PYTEST)}
    assert_keeps(ours, {"size": FROM_JOB["size"], "slots": slots})
    # Of the phase's word, the count of changes need not agree.
    for start, end in ((MAGIC_AT, PID_AT), (BEATS_AT, PHASE_AT + 2)):
        assert words(ours)[start:end] == words(FROM_JOB)[start:end]
    assert int.from_bytes(words(ours)[PID_AT:BEATS_AT], "little") == job.pid
    with open(f"/proc/{job.pid}/fd/{fd}", "rb") as memory:
        assert fcntl.fcntl(memory, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK
    descriptor, writer = bytes.fromhex(ours["slots"][LEDGER])[8:].decode().split("\0")
    assert os.readlink(f"/proc/{job.pid}/fd/{descriptor}") == str(sandbox.folder / "ledger.jsonl")
    assert int(writer) == job.pid


def test_our_job_hears_a_released_watcher_and_writes_it_a_ledger(sandbox):
    job, fd = probes.start_speaker(sandbox)
    with open(f"/proc/{job.pid}/fd/{fd}", "r+b") as memory:
        write_slots(memory.fileno(), WITH_WATCHERS_PART, (GREETING, VERDICT))
        os.pwrite(memory.fileno(), words(WITH_WATCHERS_PART)[WATCHERS_WORDS_AT:], WATCHERS_WORDS_AT)
    sandbox.write("go", "")
    assert job.wait(PATIENCE) == 1
    assert probes.VERDICT[1] in sandbox.output

    ours = (sandbox.folder / probes.GREETING[1]).read_text().splitlines()[-2:]
    released = (DATA / "ledger.jsonl").read_text().splitlines()[:2]
    for line, old in zip(ours, map(json.loads, released), strict=True):
        new = json.loads(line)
        assert_keeps(*({key: type(value) for key, value in each.items()} for each in (new, old)))
        assert (new["v"], new["event"], new["worker"]) == (old["v"], old["event"], "main")
        assert new["test"] == "speaks.py::test_afterwards"
        assert new.get("outcome") == old.get("outcome")
        # The released watcher finds a worker's lines by this text, before it parses any.
        assert f'"pid":{job.pid},' in line
