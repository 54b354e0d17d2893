import pytest

from hangwatch.incident.model import Frame
from hangwatch.judge import catalogue
from tests.judge.record_gallery import ROWS, load_gallery, rows_of, rows_without_example


def test_every_row_has_a_recorded_example():
    assert rows_without_example(load_gallery()) == set()


def test_each_thread_of_the_gallery_matches_the_row_that_it_is_named_after():
    threads = [t for stack in load_gallery() if stack.native for t in stack.threads]
    named = [thread for thread in threads if thread.name in ROWS]
    assert len(named) > 15
    assert [thread.name for thread in named if thread.name not in rows_of(thread)] == []


def test_a_wait_that_has_called_back_into_work_is_no_wait():
    worker = Frame(function="worker", file="/usr/lib/python3.11/multiprocessing/pool.py")
    get = Frame(function="SimpleQueue.get", file="/usr/lib/python3.11/multiprocessing/queues.py")
    task = Frame(function="get", file="/venv/lib/python3.11/site-packages/requests/api.py")
    assert catalogue.match_python([get, worker])[0].name == "idle-pool"
    assert catalogue.match_python([task, worker]) is None


@pytest.mark.parametrize(
    "calls",
    [
        pytest.param(["queue:get", "xdist/remote:_get_next_item_index"], id="xdist 3.6"),
        pytest.param(["queue:get", "execnet/gateway_base:receive"], id="xdist 2.5"),
    ],
)
def test_an_idle_worker_of_an_older_xdist(calls):
    places = (call.split(":") for call in (*calls, "xdist/remote:pytest_runtestloop"))
    frames = [Frame(function=name, file=f"/lib/python3.8/{file}.py") for file, name in places]
    assert catalogue.match_python(frames)[0].name == "idle-xdist"
