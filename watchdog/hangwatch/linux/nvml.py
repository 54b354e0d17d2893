"""A program that asks NVIDIA's driver about its GPUs, once for each line of its input.

A wedged driver holds its caller in the kernel, where it could not even exit, so this is a process
of its own. Its arguments are where to import from. It prints an empty line once it has started,
and then one line of JSON for each answer.
"""

import contextlib
import ctypes
import json
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

_WINDOW_MICROSECONDS = 2_000_000
_PR_SET_PDEATHSIG = 1


def _optional(nvml: Any, call: Callable[..., Any], *arguments: Any) -> Any:
    """Many devices cannot give every figure."""
    try:
        return call(*arguments)
    except nvml.NVMLError as error:
        if error.value == nvml.NVML_ERROR_GPU_IS_LOST:
            raise
        return None


def _users(nvml: Any, index: int) -> list[tuple[int, dict[str, int | None]]]:
    """Figures are by process where the device can tell, and else the whole device's."""
    try:
        device = nvml.nvmlDeviceGetHandleByIndex(index)
    except nvml.NVMLError_Unknown:  # Often all that is said of one that has left the bus.
        raise nvml.NVMLError(nvml.NVML_ERROR_GPU_IS_LOST) from None
    if not (users := nvml.nvmlDeviceGetComputeRunningProcesses(device)):
        return []
    since = time.time_ns() // 1000 - _WINDOW_MICROSECONDS
    samples = _optional(nvml, nvml.nvmlDeviceGetProcessUtilization, device, since)
    rates = _optional(nvml, nvml.nvmlDeviceGetUtilizationRates, device)
    calls = (nvml.nvmlDeviceGetPowerUsage, nvml.nvmlDeviceGetEnforcedPowerLimit)
    power, limit = (_optional(nvml, call, device) for call in calls)

    def percent(pid: int, own: str, whole: str) -> int | None:
        if samples is None:
            return getattr(rates, whole, None)
        return max((getattr(each, own) for each in samples if each.pid == pid), default=0)

    return [
        (
            user.pid,
            {
                "device": index,
                "memory_bytes": user.usedGpuMemory,
                "utilisation": percent(user.pid, "smUtil", "gpu"),
                "memory_utilisation": percent(user.pid, "memUtil", "memory"),
                "watts": power and round(power / 1000),
                "watts_limit": limit and round(limit / 1000),
            },
        )
        for user in users
    ]


def _answer(nvml: Any) -> dict[str, list[Any]]:
    users, lost = [], []
    for index in range(_optional(nvml, nvml.nvmlDeviceGetCount) or 0):
        try:
            users += _users(nvml, index)
        except nvml.NVMLError as error:
            lost += [index] * (error.value == nvml.NVML_ERROR_GPU_IS_LOST)
    return {"users": users, "lost": lost}


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    sys.path += sys.argv[1:]
    # No package, no driver, or a driver that does not match its library.
    with contextlib.suppress(Exception):
        import pynvml

        print(flush=True)
        pynvml.nvmlInit()
        for _ in sys.stdin:
            print(json.dumps(_answer(pynvml)), flush=True)
