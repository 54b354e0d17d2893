import json
import os
import signal
import time

import pytest

from hangwatch.injob.ledger import MAX_MEMORY_BYTES
from hangwatch.observe.ledger import WorkerLedger
from tests.injob.jobs import finish, paused


def read_lines(jobs):
    return [json.loads(line) for line in jobs.ledger.read_text().splitlines()]


@pytest.mark.parametrize(("arguments", "worker"), [((), "main"), (("-n1", "--forked"), "gw0")])
def test_every_test_has_a_start_and_an_end(jobs, arguments, worker):
    before = time.time()
    finish(jobs.pytest("small_suite.py", "-k", "outcome", *arguments, watched=True))
    lines = read_lines(jobs)
    assert [line["event"] for line in lines] == ["start", "end"] * 5
    for start, end in zip(lines[::2], lines[1::2], strict=True):
        assert list(start) == ["v", "event", "time", "worker", "pid", "test"]
        assert start["test"] == end["test"] == f"test_it.py::test_outcome_{end['outcome']}"
        assert (start["v"], start["worker"]) == (1, worker)
        assert before < start["time"] <= end["time"] < time.time()
        assert end["duration"] == pytest.approx(end["time"] - start["time"], abs=1e-4)


def test_ledger_is_complete_at_a_sigkill_and_outlives_the_process(jobs):
    before = time.time()
    job = jobs.pytest("stuck_suite.py", "-k", "test_before or test_call", watched=True)
    channel = jobs.channel(jobs.stuck("call"))
    channel.read()
    os.kill(job.pid, signal.SIGKILL)
    job.wait()
    first, ended, last = read_lines(jobs)
    assert (last["event"], last["test"], last["pid"]) == ("start", "test_it.py::test_call", job.pid)
    assert channel.test_running_at(before) is None
    assert channel.test_running_at((first["time"] + ended["time"]) / 2) == first["test"]
    assert channel.test_running_at(time.time()) == last["test"]


@pytest.mark.parametrize("trouble", ["no path", "unwritable", "fifo", "full"])
def test_memory_takes_over_from_a_file_that_cannot_be_written(jobs, trouble):
    path = "" if trouble == "no path" else jobs.folder / "ledger.jsonl"
    wrapper = ()
    if trouble == "unwritable":
        path = jobs.folder / "test_it.py" / "ledger.jsonl"
    elif trouble == "fifo":
        os.mkfifo(path)
    elif trouble == "full":
        path.touch()
        os.truncate(path, 1 << 24)
        wrapper = ("prlimit", f"--fsize={1 << 24}")
    env = {"HANGWATCH_LEDGER_FILE": str(path)}
    chosen = "test_before or test_call"
    job = jobs.pytest("stuck_suite.py", "-k", chosen, watched=True, env=env, wrapper=wrapper)
    (recent,) = jobs.channel(jobs.stuck("call")).recent_tests(3)
    assert (recent.test, recent.outcome) == ("test_it.py::test_before", "passed")
    (jobs.folder / "release-call").touch()
    assert "2 passed" in finish(job)


def test_memory_is_bounded(jobs):
    job = jobs.python(
        "from hangwatch.injob.ledger import Ledger\n"
        "hangwatch.beat(); ledger = Ledger(None, 'main', os.getpid())\n"
        "for n in range(12_000): ledger.start(f'é\"{n}'); ledger.end('passed')\n"
        "pause()"
    )
    recent = jobs.channel(paused(job)).recent_tests(2)
    assert [test.test for test in recent] == ['é"11998', 'é"11999']
    links = [entry.path for entry in os.scandir(f"/proc/{job.pid}/fd")]
    (memory,) = (link for link in links if "hangwatch-ledger" in os.readlink(link))
    assert os.stat(memory).st_size <= MAX_MEMORY_BYTES


def test_reader_finds_a_workers_lines_below_its_neighbours_and_rubbish(tmp_path):
    def line(pid, test):
        fields = {"event": "end", "time": 1, "pid": pid, "test": test, "outcome": "passed"}
        return json.dumps(fields, separators=(",", ":")).encode() + b"\n"

    own = [f"test_{n}" for n in range(9000)]
    rubbish = b'\xff"pid":7,\n{"pid":7,"time":NaN}\n{"pid":7,"x":' + b"[" * 100_000 + b"\n"
    path = tmp_path / "ledger.jsonl"
    path.write_bytes(
        b"".join(line(7, test) for test in own)
        + rubbish
        + line(77, "neighbour") * 20_000
        + line(7, "cut off")[:-9]
    )
    ledger = WorkerLedger(os.open(path, os.O_RDONLY), 7)
    assert [test.test for test in ledger.recent_tests(10_000)] == own
    ledger.close()
