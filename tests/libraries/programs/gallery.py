"""One thread in each wait that no benchmark case shows, named after its rule.

Needs joblib, debugpy, deepspeed and expecttest too. `tests/libraries/record.py` records it.
GPU libraries are stood in for by functions with the real libraries' symbols.
"""

import ctypes
import getpass
import logging
import multiprocessing
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import torch
import torch.distributed as dist
from torch.testing._internal.common_distributed import MultiProcessTestCase

GPU_SYMBOLS = {
    "nccl-setup": "ncclCommInitRankConfig",
    "nccl-wait": "_ZN4c10d16ProcessGroupNCCL8WorkNCCL11synchronizeEv",
    "torch-device-sync": "_ZN3c104cuda18device_synchronizeEv",
}


def show(rule, function, *arguments):
    threading.Thread(target=function, args=arguments, name=rule, daemon=True).start()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def forever():
    threading.Event().wait()


def standard_library():
    context = multiprocessing.get_context("fork")
    manager = context.Manager()
    handler = logging.StreamHandler()
    handler.acquire()
    unfinished = queue.Queue()
    unfinished.put(None)
    busy, idle = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
    busy.submit(forever)
    idle.submit(int)
    show("process-queue", context.Queue().get)
    show("process-event", context.Event().wait)
    show("executor-shutdown", busy.shutdown)
    show("queue-join", unfinished.join)
    show("logging-lock", handler.handle, logging.makeLogRecord({}))
    show("semaphore", threading.Semaphore(0).acquire)
    show("getpass", getpass.getpass)
    show("joblib", joblib.Parallel(2, "threading"), [joblib.delayed(forever)()])
    return idle, manager


def stores():
    show("store-host", dist.TCPStore, "127.0.0.1", free_port(), 2, True)
    show("store-connect", dist.TCPStore, "127.0.0.1", free_port(), 2, False)
    show("store", dist.HashStore().get, "key")
    show("gloo-connect", dist.ProcessGroupGloo, dist.HashStore(), 0, 2)


def pair():
    store = dist.HashStore()
    with ThreadPoolExecutor(2) as both:
        return list(both.map(lambda rank: dist.ProcessGroupGloo(store, rank, 2), range(2)))


def groups():
    pairs = [pair() for _ in range(3)]
    show("gloo-recv", pairs[0][0].recv([torch.ones(1)], 1, 0).wait)
    show("gloo-send", pairs[1][0].send([torch.ones(1)], 1, 0).wait)
    wrapped = dist.ProcessGroup(dist.HashStore(), 0, 2)
    wrapped._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, pairs[2][0])
    show("ddp-setup", dist._broadcast_coalesced, wrapped, [torch.ones(1)], 1024, 0)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    dist.ProcessGroup.shutdown = ctypes.CDLL(None).pause  # As NCCL's does, with work pending.
    show("group-teardown", dist.destroy_process_group)
    return pairs


def gpus():
    source = "".join(f"void {name}(void) {{ for (;;) pause(); }}" for name in GPU_SYMBOLS.values())
    build = ["cc", "-shared", "-fPIC", "-include", "unistd.h", "-xc", "-", "-o", "libgpu.so"]
    subprocess.run(build, input=source, text=True, check=True)
    for rule, symbol in GPU_SYMBOLS.items():
        show(rule, ctypes.CDLL("./libgpu.so")[symbol])
    torch.cuda._lazy_init, torch.cuda.device = int, lambda _: threading.Lock()
    torch._C._cuda_synchronize = ctypes.CDLL(None).pause
    show("cuda-sync", torch.cuda.synchronize)


class Harness(MultiProcessTestCase):
    world_size = 1

    def test_waits(self):
        forever()


def launchers():
    harness = Harness("test_waits")
    harness.setUp()
    harness.processes = [multiprocessing.get_context("fork").Process(target=forever)]
    harness.processes[0].start()
    show("torch-harness", harness._join_processes, forever)
    sleeper = "import time; time.sleep(1000)"
    with open("sleeper.py", "w") as file:
        file.write(sleeper)
    nodes = f"--nnodes 2 --master-addr 127.0.0.1 --master-port {free_port()} sleeper.py"
    subprocess.Popen([sys.executable, "-m", "torch.distributed.run", *nodes.split()])
    world = "eyJsb2NhbGhvc3QiOiBbMF19"  # {"localhost": [0]}
    deepspeed = ["-m", "deepspeed.launcher.launch", f"--world_info={world}", "sleeper.py"]
    subprocess.Popen([sys.executable, *deepspeed], env=os.environ | {"DS_ACCELERATOR": "cpu"})
    stops = "import pydevd; pydevd.settrace('127.0.0.1', port={}, suspend=True)\nprint()"
    with socket.create_server(("127.0.0.1", 0)) as debugger:
        code = "import debugpy._vendored.force_pydevd\n" + stops.format(debugger.getsockname()[1])
        subprocess.Popen([sys.executable, "-c", code])
        connection = debugger.accept()[0]
    connection.sendall(b"501\t1\t1.1\tUNIX\tID\n101\t3\t\n")  # Its version, then "run".
    return connection


if __name__ == "__main__":
    kept = launchers(), standard_library(), stores(), groups(), gpus()
    with open("ready", "w") as ready:
        ready.write("ready")
    time.sleep(1000)
