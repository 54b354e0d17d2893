"""Which processes the census takes in."""

import pytest

from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.linux.timed_reader import TimedReader
from hangwatch.orphans.census import Census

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
