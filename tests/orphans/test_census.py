"""Which processes the census takes in."""

import sys
from pathlib import Path

import pytest

from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.linux.timed_reader import TimedReader
from hangwatch.orphans import census as census_module
from hangwatch.orphans.census import Census
from tests.support import wait_for

PARENT, SESSION, FLAGS, RESIDENT_PAGES = 1, 3, 6, 21
KERNEL_THREAD_FLAGS = b"2129984"


@pytest.mark.parametrize("is_kernel_thread", [False, True])
def test_only_a_kernel_thread_is_left_out(sandbox, monkeypatch, is_kernel_thread):
    """What `docker exec` starts has no parent or session, and no pages while it is in exec."""
    job, read = sandbox.start("sleep", "600"), procfs.read

    def read_as_in_exec(path, *limit):
        if path != f"/proc/{job.pid}/stat":
            return read(path, *limit)
        head, _, tail = read(path).rpartition(b") ")
        fields = tail.split()
        fields[PARENT] = fields[SESSION] = fields[RESIDENT_PAGES] = b"0"
        if is_kernel_thread:
            fields[FLAGS] = KERNEL_THREAD_FLAGS
        return head + b") " + b" ".join(fields)

    monkeypatch.setattr(procfs, "read", read_as_in_exec)
    census = Census(ProcessTable(), TimedReader())
    census.refresh()
    assert (job.pid in census.residents) != is_kernel_thread


def test_a_sleeper_is_not_read_again_until_it_has_run(sandbox, monkeypatch):
    monkeypatch.setattr(census_module, "_YOUTH_SECONDS", 0)
    job = sandbox.start("sh", "-c", f"read line; exec {sys.executable} -c 'input()'")
    wait_for(lambda: b"pipe" in procfs.read(f"/proc/{job.pid}/wchan"))
    census, reads, cpu_ns, stat = (
        Census(ProcessTable(), TimedReader()),
        [],
        procfs.cpu_ns,
        procfs.stat,
    )
    wait_for(lambda: [census.refresh(), census.residents[job.pid].argv][1])
    for _ in range(2):
        census.refresh()
    monkeypatch.setattr(procfs, "cpu_ns", lambda pid: reads.append(("clock", pid)) or cpu_ns(pid))
    monkeypatch.setattr(procfs, "stat", lambda pid: reads.append(("stat", pid)) or stat(pid))
    for _ in range(20):
        census.refresh()
    assert [kind for kind, pid in reads if pid == job.pid] == ["clock"] * 2

    Path(f"/proc/{job.pid}/fd/0").write_text("go\n")
    wait_for(lambda: [census.refresh(), census.residents[job.pid].python][1])
