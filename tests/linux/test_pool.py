import threading

import pytest

from hangwatch.linux.pool import Pool


def test_tasks_run_side_by_side():
    everybody = threading.Barrier(3, timeout=20)
    with Pool(3) as pool:
        arrivals = [pool.submit(everybody.wait) for _ in range(3)]
    assert sorted(arrival.result() for arrival in arrivals) == [0, 1, 2]


def test_without_threads_the_caller_does_it_all(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with Pool(3) as pool:
        failed, done = pool.submit([].pop), pool.submit(int, "11", base=2)
    assert done.result(0) == 3
    with pytest.raises(IndexError):
        failed.result(0)
