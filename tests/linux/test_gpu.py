"""The GPU driver's figures."""

from types import SimpleNamespace

import pytest

from hangwatch.incident.model import Gpu
from hangwatch.linux import gpu


def test_gpu_use_is_by_process_where_the_driver_tells(monkeypatch):
    """Against a stand-in for the driver, with nvidia-ml-py's own function names and errors."""
    pynvml = pytest.importorskip("pynvml")

    def handle(index):
        if index == 2:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return index

    def by_process(device, since):
        if device == 1:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return [SimpleNamespace(pid=10, smUtil=80)]

    users = [SimpleNamespace(pid=pid, usedGpuMemory=pid) for pid in (10, 11)]
    monkeypatch.setattr(gpu, "_nvml", lambda: pynvml)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 3)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
    monkeypatch.setattr(
        pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda device: users[device:]
    )
    monkeypatch.setattr(pynvml, "nvmlDeviceGetProcessUtilization", by_process)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda _: SimpleNamespace(gpu=30))
    assert gpu.gpus_by_pid() == {
        10: (Gpu(device=0, memory_bytes=10, utilisation=80),),
        11: (
            Gpu(device=0, memory_bytes=11, utilisation=0),
            Gpu(device=1, memory_bytes=11, utilisation=30),
        ),
    }
