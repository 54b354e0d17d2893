"""What is read of a job that plainly works, at the default timeout, and what ends that."""

import contextlib
import os
import sys
import time

import pytest

from hangwatch.config.settings import Settings
from hangwatch.judge import witnesses
from hangwatch.judge.progress.activity import Activity
from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.observe import process
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.model import Look, Snapshot
from hangwatch.observe.origin import read_origin
from hangwatch.watch import watcher
from hangwatch.watch.cases import UNRESTRAINED
from hangwatch.watch.reporter import Reporter
from tests.support import wait_for

WORLD = 6
# Each turn of these jobs waits for the test, so no turn of the watcher depends on their speed.
RANKS = f"""
    import multiprocessing, os, threading
    import torch, torch.distributed as dist

    def train(rank):
        for step in range(1000):
            order = os.read(orders[rank][0], 1)
            if order == b"h" and rank == 3:
                threading.Event().wait()
            if order == b"d" and rank == 2:
                os._exit(7)
            dist.all_reduce(torch.zeros(1))

    def main(rank):
        store = f"file://{{os.getcwd()}}/store"
        dist.init_process_group("gloo", store, rank=rank, world_size={WORLD})
        open(f"ready-{{rank}}", "w").write("x")
        train(rank)

    orders = [os.pipe() for _ in range({WORLD})]
    for rank in range({WORLD}):
        multiprocessing.get_context("fork").Process(target=main, args=[rank]).start()
    while order := os.read(0, 1):
        for _, pipe in orders:
            os.write(pipe, order)
"""
SUITE = """
    import os, pytest

    worker = os.environ["PYTEST_XDIST_WORKER"]
    os.mkfifo(worker)
    orders = os.open(worker, os.O_RDWR)

    @pytest.mark.parametrize("number", range(1000))
    def test_step(number):
        open(f"ready-{worker}", "a").write("x")
        if os.read(orders, 1) == b"s":
            import hangwatch
            with hangwatch.section("load", timeout=50):
                open(f"ready-{worker}", "a").write("x")
                os.read(orders, 1)
"""
WORKERS = [f"gw{number}" for number in range(4)]


class Rig:
    """`advance` has the job do one turn of its work."""

    def __init__(self, stack, sandbox, job, advance):
        self.advance, self._seen = advance, []
        settings = Settings(on_stall="report", incident_dir=str(sandbox.incident_dir))
        self.watcher = watcher.Watcher(
            Lineage(procfs.stat(job.pid), ProcessTable()),
            read_origin(job.pid),
            settings,
            stack.enter_context(contextlib.closing(Reporter(settings))),
            restraint=UNRESTRAINED,
            tracer_pid=0,
            ledger=None,
            listener=self._seen.append,
        )
        stack.callback(self.watcher.close)
        self.history = self.watcher.judge.history

    def step(self):
        self._seen.clear()
        self.watcher.step()
        snapshots = [each for each in self._seen if isinstance(each, Snapshot)]
        self.sampled = [sample.pid for each in snapshots for sample in each.processes]
        self.read = [s.pid for each in self._seen if isinstance(each, Look) for s in each.stacks]
        self.was_whole = not snapshots[0].is_partial

    def work_until_pulses_pass(self):
        def passes():
            self.advance()
            self.step()
            return not self.was_whole and self.watcher._pulses.witnesses

        wait_for(passes, "a turn of pulses")

    def step_until_whole(self):
        wait_for(lambda: self.step() or self.was_whole, "a whole step")


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.setattr(process, "_YOUTH_SECONDS", 0)
    monkeypatch.setattr(watcher, "NEWCOMER_SECONDS", 0)
    monkeypatch.setattr(witnesses, "_WHOLE_SECONDS", 1000)
    monkeypatch.setattr(witnesses, "_WHOLE_SHARE", 1000)
    with contextlib.ExitStack() as made:
        yield made


def reads_of(pid):
    return procfs.number(procfs.read(f"/proc/{pid}/task/{pid}/io"), b"syscr")


def reads_a_pipe(pid):
    return b"pipe" in procfs.read(f"/proc/{pid}/wchan")


@pytest.fixture
def ranks(sandbox, stack):
    job = sandbox.start(sys.executable, sandbox.write("job.py", RANKS))
    for rank in range(WORLD):
        sandbox.await_file(f"ready-{rank}")
    pids = sorted(procfs.children(job.pid))
    wait_for(lambda: all(map(reads_a_pipe, pids)))

    def advance(order=b"w"):
        before = {pid: reads_of(pid) for pid in pids}
        with open(f"/proc/{job.pid}/fd/0", "wb") as orders:
            orders.write(order)
        if order == b"w":
            wait_for(lambda: all(reads_of(p) > before[p] and reads_a_pipe(p) for p in pids))

    rig = Rig(stack, sandbox, job, advance)
    rig.pids, rig.launcher = pids, job.pid
    rig.work_until_pulses_pass()
    return rig


def test_one_rank_is_read_for_all_until_another_hangs(ranks):
    for _ in range(5):
        ranks.advance()
        ranks.step()
        assert not ranks.was_whole
        assert len({*ranks.sampled} - {ranks.launcher}) == len(ranks.read) == 1

    # A whole step too begins with the stack that last showed progress, and needs no other.
    ranks.advance()
    time.sleep(1.5)
    ranks.watcher.assess()
    assert sum(p.looked_at == ranks.history.now for p in ranks.history.live()) == 1

    worked_at = ranks.history.now
    ranks.advance(b"h")
    ranks.step_until_whole()
    [verdict] = wait_for(lambda: ranks.watcher.assess(2)[0].verdicts, "the verdict")
    assert verdict.quiet_since >= worked_at
    assert [node.pid for node in verdict.graph.end_nodes] == [ranks.pids[3]]


def test_a_rank_that_dies_between_pulses_keeps_its_number(ranks):
    ranks.advance(b"d")
    wait_for(lambda: procfs.stat(ranks.pids[2]).exited)
    ranks.step()
    dead = ranks.history.processes[ranks.pids[2]]
    assert ranks.was_whole and dead.exit.code == 7
    assert ranks.watcher.assessment.view.rank(dead) == 2


@pytest.fixture
def workers(sandbox, stack):
    job = sandbox.start("pytest", "-q", "-n", "4", sandbox.write("test_suite.py", SUITE))
    for name in WORKERS:
        sandbox.await_file(f"ready-{name}")

    def advance(names=WORKERS, order="w"):
        for name in names:
            ready = sandbox.folder / f"ready-{name}"
            before = ready.stat().st_size
            (sandbox.folder / name).write_text(order)
            wait_for(lambda: ready.stat().st_size > before)  # noqa: B023 - called at once

    rig = Rig(stack, sandbox, job, advance)
    rig.work_until_pulses_pass()
    return rig


def test_workers_that_go_on_are_not_read_and_one_that_stops_is_dated(workers, monkeypatch):
    glimpsed = []
    monkeypatch.setattr(workers.watcher.observer, "glimpse", glimpsed.append)
    for _ in range(5):
        workers.advance()
        workers.step()
        assert not (workers.was_whole or workers.sampled or workers.read)
    _, units = workers.watcher.present()
    assert [sign.activity for _, sign in units] == [Activity.NEXT_TEST] * 4
    stopped_at = workers.history.now

    wait_for(lambda: workers.advance(WORKERS[1:]) or workers.step() or workers.was_whole)
    assessment = workers.watcher.assessment
    assert len(assessment.units) == 4
    assert stopped_at <= min(assessment.progress.values()) < workers.history.now
    assert workers.watcher.observer.lineage.root.pid not in glimpsed


def test_a_deadline_that_is_declared_between_pulses_is_judged_at_once(workers):
    workers.advance(WORKERS[1:])
    workers.advance(WORKERS[:1], "s")
    workers.step()
    workers.step()
    assert workers.was_whole
    assert Activity.HELD in {sign.activity for sign in workers.watcher.assessment.signs.values()}


def test_a_worker_is_sampled_until_its_first_test_shows_its_channel(sandbox, stack):
    source = """
        def test_step():
            open("ready", "w").write("x")
            open("done").read()
    """
    held = """
        import os

        if "PYTEST_XDIST_WORKER" in os.environ:
            open("held", "w").write(str(os.getpid()))
            open("go").read()
    """
    sandbox.write("conftest.py", held)
    for name in ("go", "done"):
        os.mkfifo(sandbox.folder / name)
    job = sandbox.start("pytest", "-q", "-n", "1", sandbox.write("test_suite.py", source))
    worker, rig = int(sandbox.await_file("held")), Rig(stack, sandbox, job, None)
    rig.step()
    assert worker not in witnesses.Witnesses(rig.watcher.judge, rig.watcher.assessment, 3).to_feel()

    (sandbox.folder / "go").write_text("")
    sandbox.await_file("ready")
    samples = {each.pid: each for each in rig.watcher.observer.snapshot(lightly=True).processes}
    assert samples[worker].heartbeat.pytest.test == "test_suite.py::test_step"
