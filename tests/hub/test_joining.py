"""Which parts the hub takes for one group."""

import pytest

from hangwatch_agent.hub.judging import FORGET_SECONDS
from tests.hub.parts import FakeFleet, blocked, died, waits


@pytest.mark.parametrize(
    "difference", [{"address": "other"}, {"port": "1"}, {"run": "b"}, {"slurm": "7"}]
)
def test_unrelated_jobs_are_not_joined(difference):
    fleet = FakeFleet()
    first = fleet.add("a", [0])
    fleet.add("b", [1], **difference)
    fleet.run()
    assert fleet.groups() == [["a"], ["b"]]
    assert fleet.ruling(first).state == "alone"


@pytest.mark.parametrize("address", ["10.0.0.1", "head", "head.cluster.test"])
def test_rank_0_may_call_its_machine_localhost(address):
    fleet = FakeFleet()
    fleet.add("a", [0], address="loopback of a", aliases=("head", "10.0.0.1"))
    fleet.add("b", [1], address=address)
    fleet.add("x", [0], address="loopback of x", aliases=("other", "10.0.0.7"))
    fleet.run()
    assert fleet.groups() == [["a", "b"], ["x"]]


def test_an_address_that_two_machines_have_joins_neither():
    fleet = FakeFleet()
    for name in "ax":
        fleet.add(name, [0], address=f"loopback of {name}", aliases=("172.17.0.1",))
    fleet.add("b", [1], address="172.17.0.1")
    fleet.run()
    assert fleet.groups() == [["a"], ["b"], ["x"]]


def test_two_live_jobs_that_cannot_be_told_apart_are_not_joined():
    fleet = FakeFleet()
    for name, rank, ago in (("a", 0, 9), ("y", 1, 8.9), ("x", 0, 4), ("b", 1, 3.9)):
        fleet.add(name, [rank], ago=ago)
    fleet.run()
    assert fleet.groups() == [["a"], ["b"], ["x"], ["y"]]


@pytest.mark.parametrize("hub_restarts", [False, True])
def test_a_rerun_is_not_joined_to_what_the_last_run_left(hub_restarts):
    fleet = FakeFleet()
    gone, leftover = fleet.add("old0", [0]), fleet.add("old1", [1])
    fleet.run(3)
    gone.stall(died(0), has_exited=True, quiet=0.0)
    fleet.run()
    gone.is_heard = False
    if hub_restarts:
        fleet.restart_hub()
        leftover.change(filled=4.0)
    fleet.add("new0", [0])
    fleet.run()
    assert ["new0"] in fleet.groups()
    fleet.add("new1", [1])
    fleet.run()
    assert ["new0", "new1"] in fleet.groups()


def test_a_quick_rerun_of_a_job_that_failed_at_once_is_another_group():
    fleet = FakeFleet()
    for name, rank in (("old0", 0), ("old1", 1)):
        fleet.add(name, [rank], ago=0.7).stall(died(0), has_exited=True, quiet=0.0)
    fleet.add("new0", [0])
    fleet.add("new1", [1])
    fleet.run()
    assert fleet.groups() == [["new0", "new1"], ["old0", "old1"]]


def test_nothing_is_ended_for_a_dead_rank_that_has_been_started_again():
    fleet = FakeFleet()
    first, second = fleet.add("a", [0]), fleet.add("b", [1])
    fleet.run(3)
    second.stall(died(30), has_exited=True)
    first.stall(waits())
    fleet.add("b again", [1])
    fleet.run()
    assert fleet.ruling(first).doubt == "some of its ranks have been started again"


def test_nodes_with_one_name_and_the_same_pids_stay_apart():
    fleet = FakeFleet()
    fleet.add("a", [0], host="twin").stall(waits())
    fleet.add("b", [1], host="twin").stall(blocked())
    assert fleet.verdict() == ("collective-wait", [("twin#2", 1)])
    processes = fleet.findings[0].incident.processes
    assert sorted((p.host, p.pid, p.rank) for p in processes) == [
        ("twin", 100, 0),
        ("twin#2", 100, 1),
    ]


def test_a_group_is_forgotten_only_when_all_of_it_has_gone():
    fleet = FakeFleet()
    first, second = fleet.add("a", [0]), fleet.add("b", [1])
    fleet.run()
    first.is_heard = False
    fleet.run(int(FORGET_SECONDS) + 2)
    assert fleet.groups() == [["a", "b"]]
    second.is_heard = False
    fleet.run(int(FORGET_SECONDS) + 2)
    assert fleet.group_judge.members == {}
