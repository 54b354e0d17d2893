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


def _is_init(pid: int) -> bool:
    """Other subreapers cannot be told from a parent."""
    stat = procfs.stat(pid)
    return stat is not None and (procfs.inner_pid(pid) == 1 or stat.name == "systemd")


def _was_adopted(stat: Stat, root: Stat) -> bool:
    """A container's first process may also have started the job, and others beside it."""
    parent = procfs.stat(stat.ppid)
    if parent is None or not _is_init(parent.pid):
        return False
    if stat.session not in (parent.session, root.session):
        # An init that gave the job a session of its own would do so for its other children.
        return not (stat.ppid == root.ppid and (root.session, stat.session) == (root.pid, stat.pid))
    return stat.ppid != root.ppid and stat.session != parent.session


def find_strays(lineage: Lineage, origin: Origin) -> Iterator[int]:
    root, own_pid = lineage.root, os.getpid()
    if lineage.is_subreaper:
        return  # As a subreaper we lose nothing.
    kin, folder = procfs.user_and_cgroup(root.pid), procfs.link(f"/proc/{root.pid}/cwd")
    for pid, first_seen in lineage.table.refresh().items():
        if first_seen.start < root.start or pid in lineage.members or pid == own_pid:
            continue
        stat = procfs.stat(pid)
        # After `docker exec`, the init that adopts a job's orphans is no ancestor of the job.
        if not stat or not (stat.ppid in origin.ancestors or _is_init(stat.ppid)):
            continue
        if procfs.user_and_cgroup(pid) != kin or not procfs.share_namespace(pid, root.pid, "pid"):
            continue
        signs = (
            _was_adopted(stat, root),
            variables_at_exec(pid).get(TEST_VARIABLE) not in (None, origin.outer_test),
            procfs.link(f"/proc/{pid}/cwd") == folder,
        )
        if sum(signs) >= 2:
            yield pid
