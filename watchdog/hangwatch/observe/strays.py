"""Daemons that may have left a job's tree between two samples.

Nothing proves that they are the job's, so they are watched for work and never signalled.
"""

import os
from collections.abc import Iterator

from hangwatch.libraries.pytest import TEST_VARIABLE
from hangwatch.linux import procfs
from hangwatch.linux.procfs import Stat
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.origin import Origin
from hangwatch.observe.variables import variables_at_exec


def _was_adopted(stat: Stat) -> bool:
    """By an init. Other subreapers cannot be told from a parent that started it."""
    parent = procfs.stat(stat.ppid)
    if parent is None or parent.session == stat.session:
        return False
    return procfs.inner_pid(parent.pid) == 1 or parent.name == "systemd"


def find_strays(lineage: Lineage, origin: Origin) -> Iterator[int]:
    root, own_pid = lineage.root, os.getpid()
    if lineage.is_subreaper:
        return  # As a subreaper we lose nothing.
    kin, folder = procfs.user_and_cgroup(root.pid), procfs.link(f"/proc/{root.pid}/cwd")
    for pid, first_seen in lineage.table.refresh().items():
        if first_seen.start < root.start or pid in lineage.members or pid == own_pid:
            continue
        stat = procfs.stat(pid)
        if not stat or stat.ppid not in origin.ancestors or procfs.user_and_cgroup(pid) != kin:
            continue
        signs = (
            stat.ppid != root.ppid and _was_adopted(stat),
            variables_at_exec(pid).get(TEST_VARIABLE) not in (None, origin.outer_test),
            procfs.link(f"/proc/{pid}/cwd") == folder,
        )
        if sum(signs) >= 2:
            yield pid
