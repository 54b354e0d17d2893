"""The proof, on the plain history of a job whose command, pid 10, has ended."""

import pytest

from hangwatch.judge.history import History
from hangwatch.judge.job.view import JobView
from hangwatch.observe.model import Exit, Look, ProcessSample, Request, Snapshot, ThreadSample
from hangwatch.observe.stack_model import Stack, StackFrame, ThreadStack
from hangwatch.orphans.reasons import OrphanCode, OrphanReason
from hangwatch.orphans.watched import orphans_of
from tests.orphans.samples import RANK, SPAWNED, TITLE, TRACKER

A_RANK, POOLED = OrphanReason(OrphanCode.RANK), OrphanReason(OrphanCode.POOLED)


def process(pid, parent, command, variables=(), thread="main", **fields):
    return ProcessSample(
        pid=pid,
        start=pid,
        ppid=parent,
        parent=parent,
        name=command[:15],
        state="S",
        argv=tuple(command.split()),
        python=command.startswith(("python", "[")),
        variables=dict(variables),
        threads=(ThreadSample(tid=pid, name=thread, state="S"),),
        **fields,
    )


SHELL = process(10, 1, "sh job.sh")


def orphans(*live, dead=(SHELL,), stacks=()):
    history = History(longest_step=5, longest_gap=5)
    history.add_snapshot(Snapshot(time=1, root=10, processes=(*dead, *live)))
    exits = tuple(Exit(pid=each.pid) for each in dead)
    history.add_snapshot(Snapshot(time=2, root=10, processes=live, exits=exits))
    history.add_look(Look(request=Request(), stacks=stacks))
    return {orphan.process.pid: orphan.reason for orphan in orphans_of(JobView(history))}


def started_by(pid):
    return OrphanReason(OrphanCode.STARTED_BY, pid)


@pytest.mark.parametrize(
    ("left", "reason"),
    [
        (process(11, 10, TITLE), OrphanReason(OrphanCode.WORKER)),
        (process(11, 10, "python train.py", RANK), A_RANK),
        (process(11, 10, "./solver", {"PMI_RANK": "1"}), A_RANK),
        (process(11, 10, SPAWNED), POOLED),
        (process(11, 10, TRACKER), POOLED),
    ],
)
def test_workers_and_ranks_go_and_a_server_stays(left, reason):
    assert orphans(left, process(12, 10, "python -m http.server")) == {11: reason}


def test_a_forked_test_is_known_by_its_dead_pytest():
    fork = process(12, 11, "python -m pytest", {"PYTEST_CURRENT_TEST": "t.py::t"}, forked=True)
    dead = SHELL, process(11, 10, "python -m pytest")
    assert orphans(fork, dead=dead) == {12: OrphanReason(OrphanCode.FORKED_TEST)}


def test_only_its_stack_tells_a_forked_child_from_a_daemon():
    fork = process(11, 10, "python job.py", forked=True)
    frame = StackFrame(function="_bootstrap", file="/lib/python3.12/multiprocessing/process.py")
    stack = Stack(pid=11, threads=(ThreadStack(tid=11, name="MainThread", frames=(frame,)),))
    assert orphans(fork) == {}
    assert orphans(fork, stacks=(stack,)) == {11: POOLED}


@pytest.mark.parametrize("owner", ["python server.py", "mpirun -n 2"])
def test_a_live_owner_counts_even_beyond_a_dead_parent(owner):
    dead, child = (SHELL, process(12, 11, "sh -c x")), process(13, 12, SPAWNED)
    assert orphans(process(11, 10, owner), child, dead=dead) == {}
    assert orphans(process(11, 10, "sleep 9"), child, dead=dead) == {13: POOLED}


def test_any_program_may_be_the_launcher_of_a_rank():
    script, rank = process(11, 10, "sh launch.sh"), process(12, 11, "python train.py", RANK)
    assert orphans(script, rank) == {}
    assert orphans(rank, dead=(SHELL, script)) == {12: A_RANK}


def test_the_whole_jobs_rank_variable_makes_no_rank():
    dead = (process(10, 1, "sh job.sh", RANK),)
    assert orphans(process(11, 10, "python server.py", RANK), dead=dead) == {}
    joined = process(11, 10, "python train.py", RANK, thread="gloo_tcp_loop")
    assert orphans(joined, dead=dead) == {11: A_RANK}


def test_what_a_rank_started_goes_even_if_the_rank_has_exited():
    rank = process(11, 10, "python train.py", RANK)
    below = process(12, 11, "sh -c x"), process(13, 12, "sleep 9")
    expected = {12: started_by(11), 13: started_by(12)}
    assert orphans(rank, *below) == {11: A_RANK, **expected}
    assert orphans(*below, dead=(SHELL, rank)) == expected


def test_what_the_command_started_stays_even_if_the_command_was_a_rank():
    command = process(10, 1, "python train.py", RANK, thread="gloo_tcp_loop")
    assert orphans(process(11, 10, "rsync out host:"), dead=(command,)) == {}


def test_a_process_outside_the_job_stays():
    assert orphans(process(11, 1, TITLE, outside=True)) == {}
