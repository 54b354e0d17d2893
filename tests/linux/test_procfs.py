"""Parsing /proc."""

import os

from hypothesis import given, settings, strategies

from hangwatch.linux import procfs

seeded = settings(derandomize=True, database=None, deadline=None)


@seeded
@given(strategies.binary(max_size=15))
def test_stat_parses_whatever_the_name(name):
    real = procfs.read("/proc/self/stat").rpartition(b") ")[2]
    stat = procfs.parse_stat(b"42 (" + name + b") " + real)
    assert (stat.pid, stat.name, stat.ppid) == (42, procfs.decode(name), os.getppid())
