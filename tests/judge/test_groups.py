"""Who is taken for the one rank that has no number."""

import pytest

from hangwatch.judge.history import History
from hangwatch.judge.job.view import JobView
from hangwatch.observe.model import ProcessSample, Snapshot


def python(pid, parent, arguments, **variables):
    return ProcessSample(
        pid=pid, start=pid, ppid=parent, parent=parent, name="python", state="S", python=True,
        argv=("python", *arguments.split()), variables=variables,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("sibling", "rank"),
    [
        ("-c spawn_main() --multiprocessing-fork", 1),
        ("-m joblib.externals.loky.backend.popen_loky_posix --process-name LokyProcess-1", None),
    ],
)
def test_a_spawned_sibling_may_be_a_rank_but_a_pools_worker_may_not(sibling, rank):
    first = python(11, 10, "train.py", RANK="0", WORLD_SIZE="2")
    processes = python(10, 1, "main.py"), first, python(12, 10, sibling)
    history = History(longest_step=5, longest_gap=5)
    history.add_snapshot(Snapshot(time=1, root=10, processes=processes))
    assert JobView(history).rank(history.processes[12]) == rank
