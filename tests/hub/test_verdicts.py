"""What the hub makes of a joined group."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from hangwatch.bus import hub_protocol as protocol
from hangwatch.cluster.convert import wait_to_wire
from hangwatch.cluster.wire import Deadline, Opened
from hangwatch.judge.waits.model import Wait
from hangwatch.libraries.matching import native_rules
from hangwatch.libraries.rules import Kind
from hangwatch.observe.inside_model import Collective, GroupRecord
from hangwatch_agent.hub.judging import EVIDENCE_SECONDS, WARM_UP_SECONDS
from tests.hub.parts import TIMEOUT, FakeFleet, blocked, died, waits

GPU = waits("synchronize", Kind.DEVICE)
RECEIVE = waits("recv", Kind.TRANSFER)
STOPPED = blocked(cause="stopped")


def fleet_of(count, ranks=1):
    fleet = FakeFleet()
    for n in range(count):
        fleet.add(f"n{n}", range(n * ranks, (n + 1) * ranks), world_size=count * ranks)
    fleet.run()
    return fleet


@pytest.mark.parametrize(
    ("states", "cause", "ranks"),
    [
        ([waits(), blocked(cause="deadlock"), waits()], "collective-wait", [1]),
        ([waits(), waits("broadcast"), waits()], "collective-mismatch", [1]),
        ([waits(), waits("broadcast")], "collective-mismatch", [0, 1]),
        ([waits(), waits()], "collective-wait", []),
        ([RECEIVE, RECEIVE], "deadlock", [0, 1]),
        ([waits(), died(30), died(40)], "collective-wait", [2]),
        ([waits(), blocked(), STOPPED], "stopped", [2]),
        ([GPU, blocked()], "device-wait", [1]),
        ([died(30, code=0), blocked(cause="lock-wait")], "lock-wait", [1]),
    ],
)
def test_the_rules_of_one_machine_hold_across_many(states, cause, ranks):
    fleet = fleet_of(len(states))
    for node, state in zip(fleet.nodes, states, strict=True):
        node.stall(state)
    assert fleet.verdict() == (cause, [(f"n{rank}", rank) for rank in ranks])


def test_flight_recorders_name_a_rank_that_stacks_do_not():
    fleet = fleet_of(3)
    for node, size in zip(fleet.nodes, (4, 4, 8), strict=True):
        entry = Collective(sequence=7, operation="all_reduce", sizes=((size,),))
        node.stall(waits(), logs=((GroupRecord(name="0", collectives=(entry,)),),))
    assert fleet.verdict() == ("collective-mismatch", [("n2", 2)])


def test_nodes_that_disagree_on_the_world_size_are_still_one_group():
    fleet = fleet_of(3)
    fleet.nodes[2].change(world_size=4)
    for node in fleet.nodes:
        node.stall(waits("the rendezvous", Kind.STORE, row="rendezvous"))
    assert fleet.verdict() == ("store-wait", [("n2", 2)])


def test_there_is_no_finding_until_the_last_rank_has_been_quiet_for_the_timeout():
    fleet = fleet_of(2)
    waiting, working = fleet.nodes
    waiting.stall(waits(), quiet=900.0)
    fleet.run(100)
    working.stall(blocked(), quiet=TIMEOUT - 1, limit=None)
    fleet.run()
    assert (fleet.findings, fleet.ruling(waiting).quiet) == ([], TIMEOUT - 1)
    working.change(quiet=TIMEOUT)
    assert fleet.verdict() == ("collective-wait", [("n1", 1)])


def test_what_may_clear_on_the_culprits_node_is_spared_on_all():
    fleet = fleet_of(2)
    fleet.nodes[0].stall(waits())
    fleet.nodes[1].stall(blocked(spared="not ended: it sleeps"))
    fleet.run()
    assert fleet.findings[0].spared == "not ended: it sleeps (rank 1 on n1)"


IN_A_BARRIER = replace(GPU, wait=replace(GPU.wait, traits=("meets",)), callers=(("meet", 7),))


def on_turn(turn):
    return replace(GPU, loops=(("train:10", (turn,)),))


def called_from(function):
    return replace(GPU, callers=((function, 7),))


@pytest.mark.parametrize(
    ("states", "ranks", "spared"),
    [
        ([GPU, GPU], [], "one long GPU kernel"),
        ([on_turn(4), on_turn(3)], [1], None),
        ([on_turn(4), on_turn(3), on_turn(3)], [0], None),
        ([on_turn(4), on_turn(2), on_turn(3)], [1], None),
        ([called_from("train"), called_from("test"), called_from("train")], [1], None),
        ([called_from("train"), called_from("test")], [0, 1], None),
        ([IN_A_BARRIER, IN_A_BARRIER], [], "one long GPU kernel"),
        ([IN_A_BARRIER, *[called_from("test")] * 2], [0], "one long GPU kernel"),
        # As a node of the first release reports it.
        ([called_from("train"), GPU, on_turn(2)], [], "one long GPU kernel"),
        ([on_turn(4), replace(on_turn(3), gpu_works=True)], [1], "a GPU is still moving data"),
    ],
)
def test_ranks_that_all_wait_on_their_gpus(states, ranks, spared):
    fleet = fleet_of(len(states))
    for node, state in zip(fleet.nodes, states, strict=True):
        node.stall(state)
    assert fleet.verdict() == ("device-wait", [(f"n{rank}", rank) for rank in ranks])
    (finding,) = fleet.findings
    assert finding.innocent is None
    assert spared in finding.spared if spared else finding.spared is None


def log(name, finished, unfinished=0, backend="nccl"):
    entries = (
        Collective(sequence=n, operation="all_reduce", finished=n <= finished, site=("t.py", 9))
        for n in range(1, finished + unfinished + 1)
    )
    return GroupRecord(name=name, collectives=tuple(entries), backend=backend)


@pytest.mark.parametrize(
    ("records", "ranks", "words"),
    [
        pytest.param(
            [[log("1", 2, 5)], [log("1", 2)], []],
            [1],
            "rank 1 did not enter collective #3 of group 1 (all_reduce at t.py:9)",
            id="a bystander is not blamed",
        ),
        pytest.param(
            [[log("1", 2, 5)], [log("1", 2, 1)]],
            [],
            "every rank has entered collective #3 of group 1",
            id="the network",
        ),
        pytest.param(
            [[log("1", 0, 1)], [log("1", 9, backend="gloo")]],
            [1],
            "rank 1 did not enter collective #1",
            id="each backend counts for itself",
        ),
        pytest.param(
            [[log("2", 0, 1), log("1", 0, 1)], [log("2", 0, 1), log("1", 0)], [log("2", 0)]],
            [2],
            "rank 2 did not enter collective #1 of group 2",
            id="what is queued behind the first",
        ),
    ],
)
def test_an_unfinished_collective_is_more_than_one_long_kernel(records, ranks, words):
    fleet = fleet_of(len(records))
    for node, own in zip(fleet.nodes, records, strict=True):
        node.stall(GPU, logs=(own,))
    assert fleet.verdict() == ("device-wait", [(f"n{rank}", rank) for rank in ranks])
    assert words in fleet.findings[0].incident.summary
    assert fleet.findings[0].spared is None


@pytest.mark.parametrize(("left", "ranks"), [(1, [0]), (2, [2])], ids=["one", "most"])
def test_ranks_that_have_left_are_blamed_unless_most_have(left, ranks):
    fleet = fleet_of(left + 1)
    for node in fleet.nodes[:left]:
        node.stall(waits("MPI_Finalize", traits=("leaves",)))
    fleet.nodes[-1].stall(waits())
    assert fleet.verdict()[1] == [(f"n{rank}", rank) for rank in ranks]


@pytest.mark.parametrize(("rule", "is_spared"), [("mpi-collective", True), ("nccl-setup", False)])
def test_ranks_in_one_call_are_spared_if_it_moves_data(rule, is_spared):
    (rule,) = (each for each in native_rules() if each.name == rule)
    wait = Wait(rule.kind, calls=("the call",), rule=rule, traits=rule.traits)
    fleet = fleet_of(2)
    for node in fleet.nodes:
        node.stall(replace(GPU, wait=wait_to_wire(wait)))
    assert fleet.verdict() == ("collective-wait", [])
    assert ("moving data unseen" in (fleet.findings[0].spared or "")) == is_spared


def test_a_nodes_driver_is_a_finding():
    fleet = fleet_of(2)
    for node in fleet.nodes:
        node.stall(GPU)
    node.change(evidence=replace(node.part.evidence, driver="GPU 3 has fallen off the bus"))
    fleet.run()
    assert "on n1, GPU 3 has fallen off the bus" in fleet.findings[0].incident.summary
    assert "Xid" in fleet.findings[0].incident.advice


def test_a_rank_that_no_node_reports_is_not_blamed_and_leaves_doubt():
    fleet = FakeFleet()
    for rank in (0, 1):
        fleet.add(f"n{rank}", [rank], world_size=3).stall(waits())
    assert fleet.verdict() == ("collective-wait", [])
    assert fleet.ruling(fleet.nodes[0]).doubt == "no node has reported rank 2"


def test_a_node_that_comes_back_completes_the_same_incident():
    fleet = fleet_of(3)
    first, second, third = fleet.nodes
    first.stall(waits())
    second.stall(waits())
    third.is_heard = False
    fleet.run(int(TIMEOUT))
    assert fleet.ruling(first).doubt == "n2 (rank 2) has gone silent"
    third.is_heard = True
    third.stall(blocked())
    fleet.run()
    partial, whole = (finding.incident for finding in fleet.findings)
    assert (partial.id, partial.fleet.silent, partial.confidence) == (whole.id, ("n2",), "low")
    assert whole.improves_on(partial) and not partial.improves_on(whole)
    assert fleet.ruling(first).doubt is None


def test_missing_stacks_are_awaited_for_a_while():
    fleet = fleet_of(2)
    fleet.nodes[0].stall(waits())
    fleet.nodes[1].change(quiet=TIMEOUT)
    fleet.run(int(EVIDENCE_SECONDS))
    assert fleet.findings == []
    assert fleet.verdict() == ("collective-wait", [("n1", 1)])
    assert fleet.ruling(fleet.nodes[0]).doubt == "no stacks have come from n1 (rank 1)"


def test_a_declared_deadline_holds_while_another_node_works():
    fleet = fleet_of(2)
    late = Deadline(cause="heartbeat-missed", text="rank 0 has not beaten for 9s")
    fleet.nodes[0].stall(waits(), limit=0.0, deadline=late)
    fleet.run(2)
    assert fleet.verdict() == ("collective-wait", [("n1", 1)])
    assert fleet.findings[0].incident.summary.startswith(late.text)
    assert fleet.ruling(fleet.nodes[0]).doubt is None


def test_the_first_node_to_end_its_ranks_does_not_change_the_verdict_for_the_next():
    fleet = fleet_of(2)
    quick, slow = fleet.nodes
    quick.stall(waits())
    slow.stall(blocked())
    fleet.run()
    quick.stall(died(0, code=-15), has_exited=True, quiet=0.0, limit=None)
    assert fleet.verdict() == ("collective-wait", [("n1", 1)])
    assert (fleet.ruling(slow).state, fleet.ruling(slow).quiet) == ("stalled", TIMEOUT)


def test_a_new_hub_waits_for_the_others_and_keeps_the_open_incident():
    fleet = fleet_of(2)
    first, second = fleet.nodes
    opened = Opened(id="earlier", created_at="2026-01-31T09:00:00Z")
    first.stall(waits(), incident=opened)
    second.stall(blocked())
    second.is_heard = False
    fleet.restart_hub()
    fleet.run(int(WARM_UP_SECONDS) - 1)
    assert fleet.ruling(first).state == "forming"
    second.is_heard = True
    fleet.run()
    assert [finding.incident.id for finding in fleet.findings] == ["earlier"]


def test_a_large_group_shares_its_stacks():
    fleet = fleet_of(128, ranks=8)
    for node in fleet.nodes:
        node.stall(waits())
    fleet.nodes[100].stall(waits(), blocked(), waits())
    assert fleet.verdict() == ("collective-wait", [("n100", 801)])
    incident = fleet.findings[0].incident
    assert [group.label for group in incident.stack_groups] == ["ranks 0-800, 802-1023", "rank 801"]
    assert [process.rank for process in incident.processes] == [801, 0]
    assert incident.notes[0].startswith("cut: 2 of 1024 processes")


def test_a_tie_of_thousands_stays_small():
    fleet = fleet_of(512, ranks=8)
    for node in fleet.nodes:
        node.stall(*[waits(), waits("broadcast")] * 4)
    assert fleet.verdict()[0] == "collective-mismatch"
    assert len(protocol.encode(fleet.findings[0])) < 150_000


def test_evidence_that_points_outside_itself_is_malformed():
    node = fleet_of(1).nodes[0]
    node.stall(replace(waits(), log=1), logs=((), ()))
    sent = protocol.encode(protocol.Report(serial=1, host="n", parts=(node.part,)))
    assert protocol.from_node([sent])
    assert protocol.from_node([sent.replace(b"\xa3log\x01", b"\xa3log\x02")]) is None


def test_a_launcher_is_given_time_to_see_the_last_remote_rank_exit():
    fleet = FakeFleet()
    waiting, last = fleet.add("a", [0], ago=1000), fleet.add("b", [1], ago=1000)
    waiting.stall(died(900, code=0), has_exited=True, quiet=900.0)
    last.stall(died(0, code=0), has_exited=True, quiet=0.0, limit=None)
    fleet.run()
    last.is_heard = False
    assert (fleet.ruling(waiting).state, fleet.ruling(waiting).quiet) == ("joined", 0)
    fleet.run(int(TIMEOUT))
    assert (fleet.ruling(waiting).state, fleet.findings) == ("alone", [])


STATES = st.sampled_from([
    waits(), waits("broadcast"), waits("get", Kind.STORE, row="nccl-id"), GPU, RECEIVE, STOPPED,
    waits("recv", Kind.TRANSFER, peer=1), waits("init", Kind.STORE, row="rendezvous"),
    blocked(), died(30), died(40, code=0), died(50, code=None),
])  # fmt: skip


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(st.tuples(STATES, STATES, st.booleans()), min_size=2, max_size=4))
def test_any_stalled_group_gets_one_incident_that_blames_only_ranks_it_lists(nodes):
    fleet = fleet_of(len(nodes), ranks=2)
    for number, (node, (*states, is_heard)) in enumerate(zip(fleet.nodes, nodes, strict=True)):
        node.stall(*states)
        node.is_heard = is_heard or number == 0
    fleet.run(int(TIMEOUT) + 1)
    (finding,) = fleet.findings
    listed = {(process.host, process.pid) for process in finding.incident.processes}
    assert {(culprit.host, culprit.pid) for culprit in finding.incident.culprits} <= listed
    is_whole = all(node.is_heard for node in fleet.nodes)
    assert (fleet.ruling(fleet.nodes[0]).doubt is None) == is_whole
    assert protocol.from_hub([protocol.encode(protocol.Notice(finding=finding))])
