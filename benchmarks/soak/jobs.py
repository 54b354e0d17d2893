"""The jobs that the soak runs. All the code that they exercise is other people's."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.soak.software import HOME

PROGRAMS = Path(__file__).resolve().parent / "programs"
_PYTEST = "python -m pytest -v --color=no -p rotate --continue-on-collection-errors"
_CPYTHON = shlex.quote(os.environ.get("SOAK_CPYTHON", "python"))
_UNITTEST_ENDED = r"(?m)(\.\.\. (\S+s )?|^)(ok|skipped|FAIL|ERROR)\b"
_TEST_ENDED = r"(?:\[(?P<worker>gw\d+)\].*)?(?:PASSED|FAILED|SKIPPED|XFAIL|XPASS|ERROR)"


@dataclass(frozen=True)
class Job:
    """`{parts}` in the command stands for up to `at_once` of `parts`, chosen by the run's seed.

    `progress` matches what the job prints as it finishes a test or a step. Where workers go on
    apart from each other, its group `worker` says which one. The job needs `folder` in $SOAK_DIR.
    """

    name: str
    command: str
    parts: str = ""
    at_once: int = 4
    progress: str = _TEST_ENDED
    folder: str = "venv"
    environment: dict = field(default_factory=dict)
    is_python: bool = True
    has_workers: bool = True

    @property
    def xdist_workers(self):
        return 2 * ("-n 2" in self.command)

    @property
    def is_installed(self):
        return (HOME / self.folder).exists()

    def words(self, chance):
        parts = self.parts.split()
        chosen = chance.sample(parts, min(self.at_once, len(parts)))
        places = {"here": HOME / self.folder, "programs": PROGRAMS}
        places = {name: shlex.quote(str(path)) for name, path in places.items()}
        return shlex.split(self.command.format(parts=" ".join(chosen).format(**places), **places))

    def workers_that_progressed(self, text):
        """One for each test or step that has finished."""
        return [match.groupdict().get("worker") for match in re.finditer(self.progress, text)]


def _each(pattern, names):
    return " ".join(pattern.replace("*", name) for name in names.split())


JOBS = (
    Job(
        "torch-gloo",
        f"{_PYTEST} -c /dev/null --rootdir {{programs}} {{programs}}/test_gloo.py",
        environment={"BACKEND": "gloo", "WORLD_SIZE": "2"},
    ),
    Job(
        "deepspeed",
        f"{_PYTEST} --forked {{parts}}",
        _each(
            "{here}/unit/*.py",
            """comm/test_dist runtime/test_data runtime/test_ds_initialize runtime/test_pld
            runtime/test_lr_schedulers runtime/test_multi_output_model runtime/test_no_sync_ctxt
            runtime/test_runtime_utils runtime/pipe/test_topology runtime/zero/test_zero_context
            runtime/zero/test_zero_leaf_module runtime/zero/test_zero_tensor_fragment
            checkpoint/test_latest_checkpoint checkpoint/test_lr_scheduler
            checkpoint/test_zero_optimizer checkpoint/test_tag_validation""",
        ),
        folder="deepspeed/tests",
        environment={"DS_ACCELERATOR": "cpu", "LOCAL_SIZE": "2"},
    ),
    Job(
        "accelerate",
        f"{_PYTEST} {{parts}}",
        _each(
            "{here}/tests/test_*.py",
            """accelerator cli cpu data_loader grad_sync hooks kwargs_handlers launch logging
            metrics optimizer scheduler state_checkpointing tracking utils""",
        ),
        at_once=8,
        folder="accelerate",
    ),
    Job(
        "lightning",
        f"{_PYTEST} {{parts}}",
        _each(
            "{here}/tests_pytorch/*",
            """callbacks checkpointing core loops models profilers strategies tuner
            trainer/logging_ trainer/test_dataloaders.py trainer/test_trainer.py""",
        ),
        at_once=2,
        folder="lightning/tests",
    ),
    Job(
        "cpython-threads",
        f"{_CPYTHON} -m test -v {{parts}}",
        _each(
            "test_*",
            "thread threading threading_local queue threadsignals threadedtempfile sched logging",
        ),
        at_once=8,
        has_workers=False,
        progress=_UNITTEST_ENDED,
    ),
    Job(
        "cpython-pools",
        f"{_CPYTHON} -m test -v {{parts}}",
        _each(
            "test_*",
            """concurrent_futures multiprocessing_fork multiprocessing_forkserver
            multiprocessing_spawn subprocess""",
        ),
        progress=_UNITTEST_ENDED,
    ),
    Job(
        "cpython-asyncio",
        f"{_CPYTHON} -m test -v --randomize --randseed {{parts}} test_asyncio",
        " ".join(map(str, range(1000))),
        at_once=1,
        has_workers=False,
        progress=_UNITTEST_ENDED,
    ),
    Job(
        "dask",
        f"{_PYTEST} -n 2 -c /dev/null --rootdir {{here}} --pyargs {{parts}}",
        _each(
            "dask.*",
            """tests.test_distributed tests.test_threaded tests.test_multiprocessing
            tests.test_delayed bag.tests.test_bag array.tests.test_array_core
            array.tests.test_linalg diagnostics.tests.test_profiler""",
        ),
    ),
    Job(
        "joblib",
        # Its dask tests get their fixtures from a conftest.py that the package leaves out.
        f"{_PYTEST} -p distributed.utils_test -n 2 -c /dev/null --rootdir {{here}} "
        "--pyargs {parts}",
        _each("joblib.test.test_*", "parallel memmapping dask memory store_backends"),
        at_once=3,
    ),
    Job(
        "c++",
        """sh -c 'cmake -S "$0" -B build -DBUILD_TESTING=OFF -DCMAKE_BUILD_TYPE=Release &&
        make -C build -j 2' {here}/ninja-upstream""",
        progress=r"Building CXX|Linking",
        folder="ninja",
        is_python=False,
    ),
    Job(
        "node",
        """sh -c 'cd "$0" && exec node --test --test-reporter=tap $(ls test/*.test.js | shuf)'
        {here}""",
        progress=r"(?m:^(not )?ok \d)",
        folder="fastify",
        is_python=False,
    ),
    Job("train-lightning", "python {programs}/train_lightning.py", progress=r"step \d"),
    Job(
        "train-transformers",
        "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 {programs}/train_transformers.py",
        progress=r"step \d",
    ),
)


def installed(names=()):
    """The jobs of those names, or all. It says which are left out."""
    if unknown := set(names) - {job.name for job in JOBS}:
        raise SystemExit(f"no such job: {', '.join(sorted(unknown))}")
    asked = [job for job in JOBS if not names or job.name in names]
    for job in asked:
        if not job.is_installed:
            print(f"{job.name} is left out: {HOME / job.folder} is missing")
    if not any(job.is_installed for job in asked):
        raise SystemExit("nothing to run: see python -m benchmarks.soak.software")
    return [job for job in asked if job.is_installed]
