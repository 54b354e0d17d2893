"""Why a process is an orphan, as a code. `explain.orphans` has the words."""

import enum
from typing import NamedTuple


class OrphanCode(enum.Enum):
    """The agent stores the values. A comment says what the `subject` is, where there is one."""

    # What the process is. Whoever owned it has gone.
    WORKER = "worker"
    WORKER_FORK = "worker-fork"
    FORKED_TEST = "forked-test"
    POOLED = "pooled"
    INFRASTRUCTURE = "infrastructure"
    RANK = "rank"
    TORCHRUN_RANK = "torchrun-rank"
    TEST_RANK = "test-rank"

    # It shares the fate of another process.
    STARTED_BY = "started-by"  # The pid of an orphan, or of a rank that has exited.
    DESCENDANT = "descendant"  # The pid of the topmost orphan above it.
    LATE_FORK = "late-fork"  # It was born after the search.

    OUTLIVED_JOB = "outlived-job"  # It would be a leftover, but on-leftover is kill.
    STORED = "stored"  # The words that an agent stored without a code.


class OrphanReason(NamedTuple):
    code: OrphanCode
    subject: int | str | None = None
