"""The proof, on a whole machine as plain data. Pid 1 is init, 7 a subreaper and 9 ourselves."""

import pytest

from hangwatch.act.keep import is_kept
from hangwatch.incident.model import Job
from hangwatch.libraries.rules import CodeRole
from hangwatch.observe.origin import Origin
from hangwatch.orphans import proof
from hangwatch.orphans.kinds import attached_pid, kind_of
from hangwatch.orphans.model import Identity, JobRecord, Machine, Membership, Resident, Roster, Ties
from hangwatch.orphans.reasons import OrphanCode, OrphanReason
from tests.orphans.samples import RANK, SPAWNED, TITLE, TRACKER

TORCHRUN = RANK | {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_ERROR_FILE": "/t/a/attempt_0/0/e"}
FROM_TEST = RANK | {"PYTEST_CURRENT_TEST": "t.py::t (call)"}
CUT = Ties(reads_pipe=True)


def xdist(run):
    return {"PYTEST_XDIST_WORKER": "gw0", "PYTEST_XDIST_TESTRUNUID": run}


def process(pid, ppid, command, variables=(), **fields):
    fields = {"python": command.startswith(("python", "[")), "stack_start": pid} | fields
    argv, forked = tuple(command.split()), fields["stack_start"] != pid
    kind = kind_of(argv, python=fields["python"], forked=forked, runs_tests=False)
    known = {"start": pid, "session": 5, "uid": 1000, "inner_pid": pid, "name": argv[0]} | fields
    return Resident(
        pid=pid, ppid=ppid, argv=argv, forked=forked, kind=kind, variables=dict(variables), **known
    )


def fed_by(*pids, **fields):
    return Ties(reads_pipe=True, feeders=tuple(Identity(pid, pid) for pid in pids), **fields)


def job(root, *members, kind="pytest"):
    origin = Origin(Job(pid=root.pid, command=root.command), None, None, ())
    record = JobRecord(kind=kind, root=root, owners=(root.identity,), origin=origin)
    return Roster({"job": record}, {pid: Membership(pid, "job") for pid in (root.pid, *members)})


def orphans(*processes, ties=(), roster=None):
    base = process(1, 0, "init"), process(7, 1, "python runner.py"), process(9, 1, "python us.py")
    machine = Machine({p.pid: p for p in (*base, *processes)}, roster or Roster(), 9)
    asked = {suspect.pid for suspect in proof.suspects(machine, lambda p: True)}
    found = proof.prove(
        machine,
        {pid: dict(ties).get(pid, Ties()) for pid in asked},
        in_scope=lambda p: True,
        is_kept=lambda p: is_kept(p.command, p.variables, ()),
    )
    return {orphan.process.pid: orphan.reason for orphan in found}


def test_old_workers_beside_a_live_run_with_the_same_titles():
    found = orphans(
        process(21, 7, TITLE, xdist("old"), stack_start=20),
        process(22, 21, "sleep 9", xdist("old")),
        process(23, 21, "sccache", xdist("old")),
        process(24, 23, "cc1plus", xdist("old")),
        process(30, 7, "python -m pytest -n 4"),
        process(31, 30, TITLE, xdist("new")),
        process(32, 31, TITLE, xdist("new"), stack_start=31),
        ties={21: CUT, 31: Ties(to_parent=True)},
    )
    assert found == {
        21: OrphanReason(OrphanCode.WORKER_FORK),
        22: OrphanReason(OrphanCode.DESCENDANT, 21),
    }


@pytest.mark.parametrize(
    ("worker", "ties"),
    [
        pytest.param(process(21, 1, TITLE), Ties(), id="a title and parent 1"),
        pytest.param(process(21, 1, TITLE, xdist("a")), Ties(by_socket=True), id="over a socket"),
        pytest.param(process(21, 1, TITLE, xdist("a")), fed_by(7), id="through a relay"),
        pytest.param(process(21, 0, TITLE, xdist("a")), CUT, id="entered from the host"),
        pytest.param(process(21, 1, TITLE, xdist("a"), inner_pid=1), CUT, id="a container's init"),
        pytest.param(
            process(21, 7, TITLE, xdist("a"), session=21),
            Ties(reads_pipe=True, parent_unreadable=True),
            id="below a parent that cannot be read",
        ),
        pytest.param(process(21, 1, TITLE, xdist("a") | {"HANGWATCH_KEEP": "1"}), CUT, id="kept"),
        pytest.param(process(21, 1, "python train.py", RANK), CUT, id="a rank started by hand"),
        pytest.param(process(21, 1, "python -m torch.distributed.run", FROM_TEST), CUT, id="nohup"),
        pytest.param(process(21, 1, "python server.py", stack_start=20), Ties(), id="a daemon"),
        pytest.param(
            process(21, 1, "python minion.py", stack_start=20, cwd="/", session=20),
            Ties(entry=CodeRole.MULTIPROCESSING_CHILD),
            id="a daemon made inside a multiprocessing child",
        ),
    ],
)
def test_look_alikes_stay(worker, ties):
    assert orphans(worker, ties={21: ties}) == {}


def test_whoever_started_us_stays():
    worker, us = process(8, 1, TITLE, xdist("a")), process(9, 8, "python us.py")
    assert orphans(worker, ties={8: CUT}) == {8: OrphanReason(OrphanCode.WORKER)}
    assert orphans(worker, us, ties={8: CUT}) == {}


def test_a_workers_own_children_do_not_own_it():
    worker, escaped = process(21, 7, TITLE, xdist("a")), process(22, 1, "cat")
    assert orphans(worker, escaped, ties={21: fed_by(22)}) == {21: OrphanReason(OrphanCode.WORKER)}


def test_a_crashed_workers_fork_waits_for_the_end_of_its_run():
    fork = process(22, 1, TITLE, xdist("a"), stack_start=21)
    rest = process(20, 7, "python -m pytest"), process(23, 20, TITLE, xdist("a"))
    assert orphans(fork, *rest, ties={22: CUT, 23: Ties(to_parent=True)}) == {}
    assert orphans(fork, rest[0], ties={22: CUT}, roster=job(rest[0], 22)) == {}
    assert orphans(fork, ties={22: CUT}) == {22: OrphanReason(OrphanCode.WORKER_FORK)}


def test_a_title_with_an_inherited_token_owns_nobody():
    shell, titled = process(20, 7, "bash", xdist("outer")), process(21, 20, TITLE, xdist("outer"))
    child = process(22, 20, SPAWNED, xdist("outer"))
    assert orphans(shell, titled, child, ties={22: CUT}) == {22: OrphanReason(OrphanCode.POOLED)}


def test_a_tracker_stays_while_anybody_that_stays_uses_it():
    tracker, child = process(21, 1, TRACKER), process(22, 1, SPAWNED)
    ties = {21: fed_by(22), 22: fed_by(23)}
    assert orphans(tracker, child, ties=ties) == {
        21: OrphanReason(OrphanCode.INFRASTRUCTURE),
        22: OrphanReason(OrphanCode.POOLED),
    }
    assert orphans(tracker, child, process(23, 1, "python daemon.py"), ties=ties) == {}


def test_a_torchrun_rank_is_owned_by_any_launcher_of_its_own_run():
    rank = process(21, 7, "python train.py", TORCHRUN, session=21)
    assert orphans(rank) == {21: OrphanReason(OrphanCode.TORCHRUN_RANK)}
    script = process(20, 7, "python launch.py", torch=True)
    owned = process(22, 20, "python train.py", TORCHRUN)
    assert orphans(script, owned, rank) == {}
    twin = process(22, 20, "python train.py", TORCHRUN | {"TORCHELASTIC_ERROR_FILE": "/t/b/a/0/e"})
    assert orphans(script, twin, rank) == {21: OrphanReason(OrphanCode.TORCHRUN_RANK)}


@pytest.mark.parametrize(
    ("command", "variables"),
    [("rsync out host:", TORCHRUN), ("python -m http.server", TORCHRUN), ("rsync out host:", RANK)],
)
def test_what_a_finished_rank_started_is_no_rank(command, variables):
    helper = process(22, 7, command, variables, session=21)
    roster = job(process(20, 7, "torchrun train.py"), 22, kind="launcher")
    assert orphans(helper) == orphans(helper, roster=roster) == {}


def test_a_rank_of_an_old_torchrun_has_no_session():
    assert orphans(process(21, 7, "python train.py", TORCHRUN, torch=True)) == {
        21: OrphanReason(OrphanCode.TORCHRUN_RANK)
    }


def test_a_tests_rank_below_a_subreaper_of_its_own_session():
    rank = process(21, 8, "python train.py", FROM_TEST)
    assert orphans(process(8, 1, "tini -s", cwd="/"), rank) == {
        21: OrphanReason(OrphanCode.TEST_RANK)
    }
    assert orphans(process(8, 1, "unreadable"), rank) == {}


def test_a_rank_may_itself_be_pytest():
    rank = process(21, 7, "python -m pytest", TORCHRUN, session=21)
    assert orphans(rank) == {21: OrphanReason(OrphanCode.TORCHRUN_RANK)}
    roster = job(process(20, 7, "torchrun -m pytest"), 21, kind="launcher")
    assert orphans(rank, roster=roster) == {21: OrphanReason(OrphanCode.RANK)}


def test_a_parent_that_has_not_been_read_may_be_the_launcher():
    unread = Resident(pid=20, start=20, ppid=7)
    assert orphans(unread, process(21, 20, "python train.py", TORCHRUN, session=21)) == {}


def test_a_tests_rank_goes_only_if_no_pytest_can_have_started_it():
    rank = process(21, 1, "python train.py", FROM_TEST)
    assert orphans(rank, process(30, 7, "python -m pytest")) == {
        21: OrphanReason(OrphanCode.TEST_RANK)
    }
    assert orphans(rank, process(20, 7, "python -m pytest")) == {}


def test_ancestry_proves_what_no_trace_does():
    launcher = process(20, 7, "mpirun -n 2", {"RANK": "3"})
    rank = process(21, 7, "./solver", {"RANK": "3", "OMPI_COMM_WORLD_RANK": "1"})
    server = process(22, 7, "python server.py", {"RANK": "3"})
    roster = job(launcher, 21, 22, kind="launcher")
    assert orphans(rank, server) == orphans(launcher, rank, server, roster=roster) == {}
    assert orphans(rank, server, roster=roster) == {21: OrphanReason(OrphanCode.RANK)}


def test_a_reused_pid_inherits_nothing():
    launcher = process(20, 7, "mpirun -n 2")
    roster = job(launcher, 21, kind="launcher")
    assert orphans(process(21, 7, "python train.py", RANK, start=99), roster=roster) == {}
    stranger = process(20, 7, "mpirun -n 2", start=99)
    rank = process(21, 7, "python train.py", RANK)
    assert orphans(stranger, rank, roster=roster) == {21: OrphanReason(OrphanCode.RANK)}


@pytest.mark.parametrize(
    ("uid", "expected"), [(1000, {}), (0, {}), (1001, {21: OrphanReason(OrphanCode.WORKER)})]
)
def test_a_live_run_deals_with_its_own_orphans(uid, expected):
    wrapper = process(20, 7, "python /bin/hangwatch run -- make", uid=uid)
    assert orphans(wrapper, process(21, 20, TITLE, xdist("a")), ties={21: CUT}) == expected


@pytest.mark.parametrize(
    ("command", "pid"),
    [
        ("python /bin/hangwatch attach --stall-timeout 5 42", 42),
        ("python -m hangwatch attach 42 --for-pytest", 42),
        ("python /bin/hangwatch attach 42 --once", None),
        ("python other.py hangwatch attach 42", None),
    ],
)
def test_what_an_attach_covers(command, pid):
    assert attached_pid(process(20, 7, command)) == pid
