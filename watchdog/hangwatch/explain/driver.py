"""What the GPU driver says, in words."""

from collections.abc import Iterable

from hangwatch.durations import format_duration
from hangwatch.incident.model import Gpu
from hangwatch.linux.model import DriverFault
from hangwatch.text import number_ranges

ADVICE = (
    "The machine is at fault, and probably not the job: look for Xid in the kernel's log, and "
    "reset the GPU or take the machine out of service."
)


def fault_text(fault: DriverFault) -> str:
    if fault.lost:
        noun, verb = ("GPUs", "have") if len(fault.lost) > 1 else ("GPU", "has")
        return f"{noun} {number_ranges(fault.lost)} {verb} fallen off the bus"
    return f"the GPU driver has not answered for {format_duration(fault.silent)}"


def use_text(gpus: Iterable[Gpu]) -> str:
    """Empty if the driver gave no figures."""

    def figures(gpu: Gpu) -> list[str]:
        limit = f" of {gpu.watts_limit}" if gpu.watts_limit else ""
        known = (
            (gpu.utilisation, f"{gpu.utilisation}% utilisation"),
            (gpu.memory_utilisation, f"{gpu.memory_utilisation}% memory utilisation"),
            (gpu.watts, f"{gpu.watts}{limit} W"),
        )
        return [text for value, text in known if value is not None]

    return "; ".join(f"GPU {g.device} at {', '.join(said)}" for g in gpus if (said := figures(g)))
