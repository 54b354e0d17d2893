"""Each process's use of NVIDIA GPUs, where nvidia-ml-py and a driver are present."""

import contextlib
import functools
import time
from collections import defaultdict
from typing import Any

from hangwatch.incident.model import Gpu

_WINDOW_MICROSECONDS = 2_000_000


@functools.cache
def _nvml() -> Any:
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:  # No package, no driver, or a driver that does not match its library.
        return None
    return pynvml


def is_available() -> bool:
    return _nvml() is not None


def _utilisation(nvml: Any, device: Any, pids: list[int]) -> dict[int, int]:
    """By process where the device can tell, else the whole device's for each of its users."""
    try:
        since = time.time_ns() // 1000 - _WINDOW_MICROSECONDS
        samples = nvml.nvmlDeviceGetProcessUtilization(device, since)
        return {pid: max((s.smUtil for s in samples if s.pid == pid), default=0) for pid in pids}
    except nvml.NVMLError:
        with contextlib.suppress(nvml.NVMLError):
            return dict.fromkeys(pids, nvml.nvmlDeviceGetUtilizationRates(device).gpu)
    return {}


def gpus_by_pid() -> dict[int, tuple[Gpu, ...]]:
    """Pids are the host's, so inside a container no process is matched."""
    found: defaultdict[int, tuple[Gpu, ...]] = defaultdict(tuple)
    if (nvml := _nvml()) is None:
        return {}
    with contextlib.suppress(nvml.NVMLError):
        for index in range(nvml.nvmlDeviceGetCount()):
            # One device that has fallen off the bus must not hide the others.
            with contextlib.suppress(nvml.NVMLError):
                device = nvml.nvmlDeviceGetHandleByIndex(index)
                users = nvml.nvmlDeviceGetComputeRunningProcesses(device)
                busy = _utilisation(nvml, device, [user.pid for user in users]) if users else {}
                for user in users:
                    memory, utilisation = user.usedGpuMemory, busy.get(user.pid)
                    found[user.pid] += (
                        Gpu(device=index, memory_bytes=memory, utilisation=utilisation),
                    )
    return dict(found)
