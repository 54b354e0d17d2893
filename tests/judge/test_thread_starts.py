"""Starting threads takes too little CPU to tell it from polling, on a loaded machine."""

import pytest

from hangwatch.config.settings import Settings
from hangwatch.judge.judge import Judge
from hangwatch.observe.model import ProcessSample, Snapshot, ThreadSample


@pytest.mark.parametrize(
    ("counts", "is_work"),
    [
        pytest.param([1, 200, 400, 600, 800, 1000, 1200], True, id="steadily more"),
        pytest.param([1, 2, 3, 4, 5, 6, 7], False, id="one leaked by each try"),
        pytest.param([1, 21, 21, 21, 41, 41, 41], False, id="a pool leaked now and then"),
        pytest.param([1, 1, 1, 1, 1, 30, 60], True, id="after a calm"),
        pytest.param([1, 65, 1, 65, 1, 65, 1], False, id="a pool for each try"),
    ],
)
def test_only_a_quick_rise_to_new_heights_is_work(counts, is_work):
    judge = Judge(Settings(stall_timeout=4))
    for second, count in enumerate(counts, start=1):
        tids = range(9, 9 + count)
        threads = tuple(ThreadSample(tid=t, inner_tid=t, name="job", state="S") for t in tids)
        job = ProcessSample(
            pid=9, start=9, ppid=1, parent=1, name="job", state="S", threads=threads
        )
        judge.learn(Snapshot(time=second, root=9, processes=(job,)))
    assert bool(judge.assess(last_chance=True).verdicts) is not is_work
