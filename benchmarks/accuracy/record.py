"""Records cases for the replay tests: python -m benchmarks.accuracy.record [hung/full_pipe ...]"""

import contextlib
import lzma
import os
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from benchmarks.accuracy.harness import STARTUP_SECONDS, Case, all_names, read_marks
from hangwatch.config.options import from_flags
from hangwatch.config.settings import OPTIONS, Settings
from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.model import Look, Snapshot
from hangwatch.observe.origin import read_origin
from hangwatch.watch.cases import UNRESTRAINED
from hangwatch.watch.reporter import Reporter
from hangwatch.watch.watcher import Watcher
from tests.support import ROOT, Sandbox

RECORDINGS = ROOT / "tests/judge/data"
_STEPS_AFTER_THE_VERDICT = 9


class Recording(msgspec.Struct):
    settings: Settings
    marks: list[dict]
    observations: list[Snapshot | Look]


def load(name):
    data = lzma.decompress((RECORDINGS / f"{name}.json.xz").read_bytes())
    return msgspec.json.decode(data, type=Recording)


def observe(case, sandbox):
    pairs = zip(case.flags[::2], case.flags[1::2], strict=True)
    flags = {flag[2:].replace("-", "_"): value for flag, value in pairs}
    settings = Settings(**from_flags(flags | {"on_stall": "report"}, OPTIONS))
    job = sandbox.start(*case.job, env=case.environment(sandbox, plugin=case.needs_run))
    observations = []
    reporter = Reporter(Settings(incident_dir=str(sandbox.incident_dir)))
    lineage, origin = Lineage(procfs.stat(job.pid), ProcessTable()), read_origin(job.pid)
    watcher = Watcher(
        lineage,
        origin,
        settings,
        reporter,
        restraint=UNRESTRAINED,
        tracer_pid=os.getpid(),
        ledger=None,
        listener=observations.append,
    )
    deadline, steps_left = time.monotonic() + STARTUP_SECONDS, _STEPS_AFTER_THE_VERDICT
    with contextlib.closing(reporter), contextlib.closing(watcher):
        while steps_left and not watcher.is_over and time.monotonic() < deadline:
            time.sleep(watcher.step())
            steps_left -= watcher.cases.found_stall
    return Recording(settings, read_marks(sandbox), observations)


def neutral(text, folder):
    """A recording says nothing of the machine that it was made on."""
    places = {sys.prefix: "/venv", sys.base_prefix: "/python", ROOT: "/project", folder: "/job"}
    for real, stand_in in places.items():
        text = text.replace(str(real), stand_in)
    return text


def record(name):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Sandbox(Path(folder))) as box:
        text = neutral(msgspec.json.encode(observe(Case.named(name), box)).decode(), folder)
    path = RECORDINGS / f"{name}.json.xz"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lzma.compress(text.encode()))


if __name__ == "__main__":
    for case_name in sys.argv[1:] or all_names():
        record(case_name)
