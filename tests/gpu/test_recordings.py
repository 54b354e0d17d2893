"""Replays whatever `make test-gpu` has recorded."""

import pytest

from benchmarks.accuracy import record
from benchmarks.accuracy.harness import Case, verdict_faults
from hangwatch.observe.model import Snapshot
from tests.judge.replay import as_json, first_verdict

GPUS_NEEDED = {
    "real_gpu/kernel_never_ends": 1,
    "real_gpu/launch_queue_is_full": 1,
    "real_gpu/rank_waits_for_the_unique_id": 1,
    "real_gpu/training_is_gpu_bound": 1,
    "real_gpu/ranks_reduce_different_sizes": 2,
    "real_gpu/rank_dies_between_collectives": 2,
}


def check(case, recording):
    verdict = first_verdict(recording.observations, recording.settings)
    incident = verdict and as_json(verdict)
    if case.causes:
        assert incident, "not caught"
        assert verdict_faults(case, incident, recording.marks) == [], incident["summary"]
        return
    assert incident is None
    assert [mark["mark"] for mark in recording.marks] == ["finished"] * case.finished
    snapshots = (seen for seen in recording.observations if isinstance(seen, Snapshot))
    gpus = [gpu for seen in snapshots for process in seen.processes for gpu in process.gpus]
    assert any(gpu.memory_utilisation and gpu.watts for gpu in gpus), "NVML gave no figures"


@pytest.mark.parametrize("name", GPUS_NEEDED)
def test_a_recording_from_a_real_gpu(name):
    case = Case.named(name)
    if not (record.RECORDINGS / f"{name}.json.xz").exists():
        pytest.skip("`make test-gpu` has not recorded it")
    check(case, record.load(name))
