"""Watches a real program from this process, and ends nothing."""

import contextlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from hangwatch.config.settings import Settings
from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.origin import read_origin
from hangwatch.watch.cases import UNRESTRAINED
from hangwatch.watch.reporter import Reporter
from hangwatch.watch.watcher import Watcher
from tests.support import PATIENCE, Sandbox

_SIDE_BY_SIDE = 16


@contextlib.contextmanager
def watching(sandbox, job):
    settings = Settings(stall_timeout=3, on_stall="report", incident_dir=str(sandbox.incident_dir))
    lineage, origin = Lineage(procfs.stat(job.pid), ProcessTable()), read_origin(job.pid)
    with contextlib.closing(Reporter(settings)) as reporter:
        watcher = Watcher(
            lineage, origin, settings, reporter, restraint=UNRESTRAINED, tracer_pid=0, ledger=None
        )
        with contextlib.closing(watcher):
            yield watcher


def assessments(sandbox, source, *launcher):
    """One for each step, once the program has written to the file `ready`."""
    job = sandbox.start(*launcher, sys.executable, sandbox.write("job.py", source))
    sandbox.await_file("ready")
    yield from _steps(sandbox, job)


def _steps(sandbox, job):
    deadline = time.monotonic() + PATIENCE
    with watching(sandbox, job) as watcher:
        while True:
            assert job.poll() is None and time.monotonic() < deadline, (
                sandbox.folder,
                sandbox.output,
            )
            delay = watcher.step()
            yield watcher.assessment
            time.sleep(delay)


def _first_verdict(steps):
    with contextlib.closing(steps):
        return next(step.verdicts[0] for step in steps if step.verdicts)


def live_verdict(sandbox, source, *launcher):
    return _first_verdict(assessments(sandbox, source, *launcher))


def live_verdicts(folder, python, sources):
    """By name, for programs that sleep. Each has a thread, as in the agent, since looks wait."""

    def verdict(name):
        (folder / name).mkdir()
        with contextlib.closing(Sandbox(folder / name)) as box:
            job = box.start(python, box.write("job.py", sources[name]))
            return _first_verdict(_steps(box, job))

    with ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
        return dict(zip(sources, pool.map(verdict, sources), strict=True))
