"""`make test-gpu`: hangs on real GPUs. What is observed is saved before it is judged."""

import functools
import subprocess
import sys

import pytest

from benchmarks.accuracy import record
from benchmarks.accuracy.harness import Case
from tests.gpu.test_recordings import GPUS_NEEDED, check

# In another process, so that this one holds no GPU.
_COUNTS = (
    "import torch; print(torch.__version__, bool(torch.version.cuda), torch.cuda.device_count())"
)


@functools.cache
def machine():
    return subprocess.check_output([sys.executable, "-c", _COUNTS], text=True).split()


@pytest.mark.parametrize("name", GPUS_NEEDED)
def test_on_a_real_gpu(name):
    version, has_cuda, count = machine()
    if has_cuda != "True":
        pytest.skip(f"torch {version} was built without CUDA")
    if int(count) < GPUS_NEEDED[name]:
        pytest.skip(f"it needs {GPUS_NEEDED[name]} GPUs, and torch finds {count}")
    record.record(name)
    check(Case.named(name), record.load(name))
