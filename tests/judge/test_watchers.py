"""Another watcher in or beside a job is neither its progress nor one of its ranks."""

import contextlib
import sys

import pytest
from msgspec.structs import replace

from hangwatch.config.settings import Settings
from hangwatch.judge.judge import Judge
from hangwatch.judge.progress.onlookers import only_looks_on
from hangwatch.libraries.watchers import TRACER
from hangwatch.linux import procfs
from hangwatch.linux.model import Blocked
from hangwatch.linux.table import ProcessTable
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.model import Exit, Look, ProcessSample, Request, Snapshot, ThreadSample
from hangwatch.observe.observer import Observer
from hangwatch.observe.origin import read_origin
from tests.support import HANGWATCH, wait_for

RUN = ("/my env/bin/python", "/my env/bin/hangwatch", "run", "--", "python", "train.py")


def process(pid, parent, argv, *, busy_for=0, outside=False, rank=None, watcher=None):
    used = busy_for * 10**9
    thread = ThreadSample(tid=pid, inner_tid=pid, name="main", state="S", run_ns=used)
    variables = {"HANGWATCH_WATCHER": str(watcher)} if watcher else {}
    if rank is not None:
        variables |= {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_PORT": "29500"}
    return ProcessSample(
        pid=pid, start=pid, ppid=parent, parent=parent, name="main", state="S", argv=argv,
        python=argv[0].endswith("python"), cpu_ns=used, threads=(thread,), outside=outside,
        variables=variables, inner_pid=pid,
    )  # fmt: skip


def assessed(processes_at, outside_ranks=(), exits=()):
    judge = Judge(Settings(stall_timeout=4))
    for second in range(1, 7):
        ended = tuple(Exit(pid=pid, code=0) for pid, at in exits if at == second)
        judge.learn(Snapshot(time=second, root=9, processes=processes_at(second), exits=ended))
        judge.learn(Look(request=Request(), outside_ranks=outside_ranks))
    return judge.assess(last_chance=True)


@pytest.mark.parametrize(
    ("argv", "is_work"),
    [
        (RUN, False),
        (("python", "-u", "-m", "hangwatch", "run", "make"), False),
        (("/env/bin/py-spy", "dump", "--pid", "10"), False),
        (("py-spy",), False),
        (("python", *TRACER, "10", "1.5", "/src"), False),
        (("python", "/env/bin/hangwatch", "attach", "77"), True),
        (("py-spy", "record", "--pid", "77"), True),
        (("python", "/env/bin/hangwatch", "triage", "run"), True),
        (("python", "build.py", "hangwatch", "run"), True),
        (("grep", "-r", "hangwatch", "run"), True),
        (("cargo", "install", "py-spy"), True),
    ],
)
def test_a_busy_member_hides_a_stall_unless_it_only_looks_on(argv, is_work):
    def job(second):
        member = process(11, 9, argv, busy_for=second)
        return process(9, 1, ("sh",)), member, process(12, 11, ("make",), watcher=11)

    assert bool(assessed(job).verdicts) is not is_work


def test_another_run_that_has_no_command_yet_is_like_any_process():
    def job(second):
        return process(9, 1, RUN, busy_for=second), process(12, 9, ("/bin/cat",))

    assert assessed(job).verdicts == []


@pytest.mark.parametrize(
    ("child", "is_work"),
    [
        (process(12, 11, ("make",), watcher=11), True),
        (process(12, 11, ("/usr/bin/timeout", "16", "py-spy", "dump")), False),
    ],
)
@pytest.mark.parametrize("orphans", [(), (process(13, 11, ("nc",), watcher=11),)])
def test_the_end_of_another_runs_command_is_progress_unlike_its_tools(child, is_work, orphans):
    def job(second):
        staying = process(9, 1, ("sh",)), process(11, 9, RUN), *orphans
        return (*staying, child) if second < 6 else staying

    assert bool(assessed(job, exits=[(12, 6)]).verdicts) is not is_work


def test_another_run_waits_for_its_command_whatever_it_is_caught_in():
    def job(second):
        run, command = process(11, 9, RUN), process(12, 11, ("make",), watcher=11)
        on_a_lock = replace(run.threads[0], blocked=Blocked(call="futex", futex="mutex"))
        printing = replace(command.threads[0], written_bytes=20 * second, write_calls=second)
        return (
            process(9, 1, ("sh",)),
            replace(run, threads=(on_a_lock,)),
            replace(command, threads=(printing,)),
        )

    assert assessed(job).verdicts == []


@pytest.mark.parametrize("watched", [0, 1])
@pytest.mark.parametrize("rank_works", [False, True])
def test_of_a_rank_under_another_run_only_the_rank_itself_counts(watched, rank_works):
    def job(second):
        other = {"outside": True, "rank": watched}
        return (
            process(9, 1, ("sh",)),
            process(10, 9, ("python", "train.py"), rank=1 - watched),
            process(20, 1, RUN, busy_for=second, **other),
            process(
                21, 20, ("python", "train.py"), busy_for=second * rank_works, watcher=20, **other
            ),
        )

    assessment = assessed(job, outside_ranks=(20, 21))
    assert assessment.view.rank(assessment.view.history.processes[21]) == watched
    assert bool(assessment.verdicts) is not rank_works


def test_ranks_that_each_have_a_run_of_their_own_are_blamed_in_its_place(sandbox):
    blocked = "import os, threading; open(os.environ['RANK'], 'w'); threading.Event().wait()"
    sandbox.write("rank.py", blocked)
    inner = f"'{HANGWATCH}' run --incident-dir inner -- '{sys.executable}' rank.py"
    busy_until_both_run = "until [ -e 0 ] && [ -e 1 ]; do :; done"
    script = f"export WORLD_SIZE=2; RANK=0 {inner} & RANK=1 {inner} & {busy_until_both_run}; wait"
    options = ("--stall-timeout", "4", "--on-stall", "report")
    sandbox.start(HANGWATCH, "run", *options, "--", "sh", "-c", script)
    (incident,) = wait_for(sandbox.incidents)
    ranks = {p["rank"]: p["command"] for p in incident["processes"] if p["role"] == "rank"}
    assert ranks == dict.fromkeys((0, 1), f"{sys.executable} rank.py")
    assert [culprit["rank"] for culprit in incident["culprits"]] == [0, 1]


def test_light_work_below_another_run_still_counts(sandbox):
    steps = "import time\nfor n in range(30): print('step', n, flush=True); time.sleep(0.3)"
    inner = (HANGWATCH, "run", "--", sys.executable, "-c", steps)
    result = sandbox.run(HANGWATCH, "run", "--stall-timeout", "4", "--", *inner)
    assert (result.returncode, sandbox.incidents()) == (0, [])


def test_a_real_run_is_known_for_an_onlooker(sandbox):
    run = sandbox.start(HANGWATCH, "run", "--", "sh", "-c", "echo 1 >began; read line")
    sandbox.await_file("began")
    judge, lineage = Judge(Settings()), Lineage(procfs.stat(run.pid), ProcessTable())
    with contextlib.closing(Observer(lineage, read_origin(run.pid))) as observer:
        judge.learn(observer.snapshot())
    assert [p.pid for p in judge.history.live() if only_looks_on(judge.history, p)] == [run.pid]
