"""The GPU driver, through the real nvidia-ml-py and a stand-in for its library."""

import json
import sys

import psutil
import pytest

from benchmarks.accuracy import gpu
from tests.support import HANGWATCH, PATIENCE, is_running, wait_for

pytest.importorskip("pynvml")

# Device 0 has figures by process, and device 1 only for itself. Device 2 fails with LOST, if set.
DRIVER = r"""
#include <stdio.h>
#include <unistd.h>
struct user { unsigned pid; unsigned long long memory; unsigned instances[2]; };
struct sample { unsigned pid; unsigned long long time; unsigned sm, memory, codecs[2]; };
static unsigned the_user() {
    unsigned pid = 0;
    if (FILE *file = fopen(USERS, "r")) fscanf(file, "%u", &pid), fclose(file);
    return pid;
}
static void maybe_wedge(int call) { while (call == WEDGED) pause(); }
extern "C" {
int nvmlInitWithFlags(int) { maybe_wedge(1); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { maybe_wedge(2); *count = 2 + !!LOST; return 0; }
int nvmlDeviceGetHandleByIndex_v2(int at, long *handle) {
    *handle = at + 1;
    return LOST * (at == 2);
}
int nvmlDeviceGetUtilizationRates(long, unsigned *rates) { rates[0] = 100; rates[1] = 0; return 0; }
int nvmlDeviceGetPowerUsage(long, unsigned *milliwatts) { *milliwatts = 115200; return 0; }
int nvmlDeviceGetEnforcedPowerLimit(long device, unsigned *milliwatts) {
    *milliwatts = 700000;
    return 3 * (device == 2);
}
int nvmlDeviceGetComputeRunningProcesses_v3(long, unsigned *count, user *found) {
    unsigned room = *count;
    *count = 1;
    if (room) *found = {the_user(), 1 << 30};
    return room ? 0 : 7;
}
int nvmlDeviceGetProcessUtilization(long device, sample *found, unsigned *count, long) {
    *count = 1;
    if (found) *found = {the_user(), 0, 80, 2};
    return device == 2 ? 3 : found ? 0 : 7;
}
}"""
HANGS = """
import ctypes, os, pathlib
pathlib.Path("gpu-users").write_text(str(os.getpid()))
ctypes.CDLL("./libcudart.so.12").cudaStreamSynchronize(-1)
"""


def install(sandbox, *, wedged=0, lost=0):
    settings = f'#define USERS "{sandbox.folder}/gpu-users"\n#define WEDGED {wedged}\n'
    source = f"{settings}#define LOST {lost}\n{DRIVER}"
    gpu.compile_library(source, sandbox.folder / "libnvidia-ml.so.1")
    gpu.compile_library(gpu.RUNTIME, sandbox.folder / "libcudart.so.12")
    sandbox.environment["LD_LIBRARY_PATH"] = str(sandbox.folder)


def incident_of_a_hang(sandbox):
    options = ("--stall-timeout", "4", "--on-stall", "kill")
    run = sandbox.start(HANGWATCH, "run", *options, "--", sys.executable, "-c", HANGS)

    def tools():
        children = psutil.Process(run.pid).children()
        return [child.pid for child in children if "linux.nvml" in json.dumps(child.cmdline())]

    (tool,) = wait_for(tools, "the tool that asks the driver")
    assert run.wait(PATIENCE) == 124
    wait_for(lambda: not is_running(tool), "the tool to go with its watcher")
    (incident,) = sandbox.incidents()
    assert (incident["cause"], len(incident["processes"])) == ("device-wait", 1)
    return incident


def test_figures_are_by_process_where_the_driver_tells(sandbox):
    install(sandbox)
    incident = incident_of_a_hang(sandbox)
    shared = {"memory_bytes": 1 << 30, "watts": 115}
    assert incident["processes"][0]["gpus"] == [
        shared | {"device": 0, "utilisation": 80, "memory_utilisation": 2, "watts_limit": 700},
        shared | {"device": 1, "utilisation": 100, "memory_utilisation": 0, "watts_limit": None},
    ]
    assert (
        "GPU 0 at 80% utilisation, 2% memory utilisation, 115 of 700 W" in incident["evidence"][-1]
    )


@pytest.mark.parametrize("call", [1, 2], ids=["at the start", "later"])
def test_a_driver_that_does_not_answer_is_a_finding(sandbox, call):
    install(sandbox, wedged=call)
    incident = incident_of_a_hang(sandbox)
    assert "the GPU driver has not answered for" in incident["summary"]
    assert "Xid" in incident["advice"]
    assert sandbox.output.count("warning: the GPU driver has not answered") == 1


@pytest.mark.parametrize("error", [15, 999], ids=["lost", "unknown"])
def test_a_lost_gpu_is_a_finding_and_hides_no_other(sandbox, error):
    install(sandbox, lost=error)
    incident = incident_of_a_hang(sandbox)
    assert incident["summary"].endswith("GPU 2 has fallen off the bus")
    assert len(incident["processes"][0]["gpus"]) == 2


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"wedged": 1}, "has not answered"), ({"lost": 15}, "GPU 2 has fallen off the bus")],
)
def test_doctor_says_what_is_wrong_with_the_driver(sandbox, fault, words):
    install(sandbox, **fault)
    result = sandbox.run(HANGWATCH, "doctor")
    assert (result.returncode, words in result.stdout) == (1, True)
