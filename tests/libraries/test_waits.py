"""Each wait rule against recorded stacks of the real library."""

import pytest

from benchmarks.accuracy import record as cases
from benchmarks.accuracy.harness import all_names
from hangwatch.incident.model import Frame
from hangwatch.libraries.matching import match_python
from hangwatch.observe.model import Look
from tests.libraries.record import (
    PROGRAMS,
    RECORDINGS,
    RULES,
    load,
    rules_named,
    rules_sampled,
    rules_shown,
    unmatched,
)

NAMES = sorted(program.stem for program in PROGRAMS.glob("*.py"))


def recorded(name):
    return load(RECORDINGS / f"{name}.json.xz")


def test_every_rule_has_a_recorded_example():
    observations = (seen for name in all_names() for seen in cases.load(name).observations)
    looks = [seen for seen in observations if isinstance(seen, Look)]
    stacks = [stack for look in looks for stack in look.stacks]
    stacks += [stack for name in NAMES for stack in recorded(name)]
    assert RULES - rules_shown(stacks) - rules_sampled(looks) == set()


@pytest.mark.parametrize("name", NAMES)
def test_each_thread_matches_the_rule_that_it_is_named_after(name):
    stacks = recorded(name)
    assert len(rules_named(stacks)) > (15 if name == "gallery" else 0)
    assert unmatched(stacks) == set()


def test_a_wait_that_has_called_back_into_work_is_no_wait():
    worker = Frame(function="worker", file="/usr/lib/python3.11/multiprocessing/pool.py")
    get = Frame(function="SimpleQueue.get", file="/usr/lib/python3.11/multiprocessing/queues.py")
    task = Frame(function="get", file="/venv/lib/python3.11/site-packages/requests/api.py")
    assert match_python([get, worker]).rule.name == "idle-pool"
    assert match_python([task, worker]) is None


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
    assert match_python(frames).rule.name == "idle-xdist"
