"""Without the plugin or an inherited variable, a process is a test's only if it began after it."""

import contextlib
import subprocess
import sys

from hangwatch.config.settings import Settings
from hangwatch.judge.job.ownership import owned_by_test
from hangwatch.judge.job.view import JobView
from hangwatch.judge.judge import Judge
from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.observer import Observer
from hangwatch.observe.origin import read_origin
from tests.support import wait_for

OBEYS = """
    import os, subprocess, sys
    def start():
        return subprocess.Popen(["sleep", "600"], env={}).pid
    def enter(phase):
        os.environ["PYTEST_CURRENT_TEST"] = f"test_it.py::test_it ({phase})"
    for line in sys.stdin:
        print(eval(line), flush=True)
"""


def test_a_fixtures_child_that_is_born_in_the_middle_of_a_snapshot_is_not_the_tests(sandbox):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    job = sandbox.start(sys.executable, sandbox.write("pytest", OBEYS), **pipes)

    def tell(order):
        print(order, file=job.stdin, flush=True)
        return job.stdout.readline()

    class SetupEndsAfterListing(Observer):
        def refresh(self):
            super().refresh()
            if not shared:
                shared.append(int(tell("start()")))
                tell("enter('call')")

    shared, judge = [], Judge(Settings())
    tell("enter('setup')")
    lineage = Lineage(procfs.stat(job.pid), ProcessTable())
    with contextlib.closing(SetupEndsAfterListing(lineage, read_origin(job.pid))) as observer:
        judge.learn(observer.snapshot())
        tick = procfs.current_tick()
        wait_for(lambda: procfs.current_tick() > tick)
        own = int(tell("start()"))
        judge.learn(observer.snapshot())
    known = judge.history.processes
    owned = owned_by_test(JobView(judge.history), known[job.pid], [known[shared[0]], known[own]])
    assert [process.pid for process in owned] == [own]
