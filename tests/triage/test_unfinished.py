import json

import pytest

from tests.triage.logs import sample, unfinished

STUCK = "suite.py::TestModel::test_load[with space [1m]]"
SESSION = "===== test session starts =====\n"


@pytest.mark.parametrize(
    ("name", "tests"),
    [
        ("pytest-killed", [STUCK]),
        ("pytest-xdist-killed", [STUCK, "suite.py::TestModel::test_load[z]"]),
        ("pytest-failures", []),
        ("pytest-summary-only", []),
        ("pytest-timeout", []),
    ],
)
def test_recorded_pytest_runs(name, tests):
    assert unfinished(sample(name)) == [(None, test) for test in tests]


def test_a_later_session_does_not_end_an_earlier_ones_test():
    log = sample("pytest-killed") + sample("pytest-failures")
    assert unfinished(log) == [(None, STUCK)]


@pytest.mark.parametrize(
    "log",
    [
        f"$ pytest -v a.py::test_other\n{SESSION}a.py::test_a ",
        f"{SESSION}Running 2 items in this shard: a.py::test_x, a.py::test_y\na.py::test_a ",
        f"{SESSION}a.py::test_a FAILED: op.o\ntrain.py FAILED\n[ERROR] retrying\n",
        f"{SESSION}a.py::test_b <- base.py PASSED [0.1s] [ 50%]\na.py::test_a <- base.py ",
        f"{SESSION}a.py::test_a RERUN [ 50%]\na.py::test_a ",
        f"{SESSION}a.py::test_a \n===== warnings summary =====\na.py::test_b\n  a warning\n",
        f"{SESSION}a.py::test_a \nhangwatch: deadlock in b.py::test_b\n  test  b.py::test_b\n",
        f"{SESSION}collected 1 item a.py::test_a ",
        f"{SESSION}collected 2 itemsa.py::test_a ",
        f"{SESSION}a.py::test_b step 1FAILEDa.py::test_a ",
        f"{SESSION}a.py::test_a \nINFO  root:a.py:4 check PASSED\n",
        f"{SESSION}a.py::test_a PASSED_STEPS=1\nPASSED, going on\n",
        f"{SESSION}a.py::test_b all done PASSED\na.py::test_a ",
        f"{SESSION}a.py::test_a SUBPASSED(n=1) [100%]\n",
        f"{SESSION}a.py::test_b \na.py::test_a \n[gw1] [ 50%] PASSED a.py::test_b \n",
        "a.py::test_a \na.py::test_b \n[gw1] [ 50%] PASSED a.py::test_b \n",
    ],
)
def test_only_the_running_test_is_unfinished(log):
    assert unfinished(log) == [(None, "a.py::test_a")]


def test_collected_tests_have_not_started():
    assert unfinished("a.py::test_a\na.py::test_b\n\n2 tests collected in 0.01s\n") == []


def runs(*events):
    return "".join(f"[xdist_worker=2][TestA][test_b[x-[1]]] {e} with 2 processes\n" for e in events)


RANK = "[pid=7,master_port=29500,local_rank=1,num_procs=2 [exec _dist_run]"


@pytest.mark.parametrize(
    ("events", "is_unfinished"),
    [
        (["Running"], True),
        (["Running", "Finished", "Running", "Failed", "Running", "Skipping"], False),
        (["Running", "Finished", "Running"], True),
        (["Running", "Running", "Finished"], True),
        (["Finished", "Running"], True),
        (["Running", f"{RANK} Running", f"{RANK} Finished"], True),
        (["Running", f"{RANK} Running", "Failed"], False),
        ([f"{RANK} Running"], True),
    ],
)
def test_deepspeed_runs(events, is_unfinished):
    assert unfinished(runs(*events)) == [("2", "TestA::test_b[x-[1]]")] * is_unfinished


def test_deepspeed_runs_with_nothing_after_the_verb():
    events = ["a] Running", "b] Running", "c] Running", "a] Finished in 3s", "c] Failed"]
    log = "".join(f"[xdist_worker=0][T][{event}\n" for event in events)
    assert unfinished(log) == [("0", "T::b")]


def test_a_test_that_two_records_name_is_listed_once():
    log = "a.py::TestA::test_b[x-[1]] \n" + runs("Running")
    assert unfinished(log) == [("2", "TestA::test_b[x-[1]]")]


@pytest.mark.parametrize("options", [{"separators": (",", ":")}, {"sort_keys": True}])
def test_a_ledger_with_a_torn_last_line(options):
    odd = 'a.py::test_b[{"é": 1} c.py::d ValueError: x]'
    entries = [
        ("start", "gw0", "a.py::test_a"),
        ("start", "gw1", odd),
        ("end", "gw0", "a.py::test_a"),
    ]
    log = "".join(
        json.dumps({"v": 1, "event": event, "worker": worker, "test": test}, **options) + "\n"
        for event, worker, test in entries
    )
    assert unfinished(log + '{"v":1,"event":"start","worker":"gw0","test":"a.py::te') == [
        ("gw1", odd)
    ]
