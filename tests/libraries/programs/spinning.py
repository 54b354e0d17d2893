"""One thread in each GPU or MPI wait that no benchmark case shows, named after its rule.

The libraries are stood in for by their names and symbols.
"""

import ctypes
import pathlib
import subprocess
import threading
import time

import torch

NATIVE = {
    "nccl": ("libnccl.so.2", "bootstrapAllGather"),
    "nccl-proxy": ("libtorch_with_nccl.so", "ncclProxyProgress"),
    "driver": ("libcuda.so.1", "cuMemAlloc_v2"),
    "mpi": ("libmpi.so.12", "MPI_Buffer_detach"),
    "mpi-transfer": ("libmpich.so.12", "PMPI_Waitall"),
    "mpi-test": ("libmpi_abi.so.0", "PMPI_Testany"),
}

for rule, (library, symbol) in NATIVE.items():
    build = ["cc", "-shared", "-fPIC", "-include", "unistd.h", "-xc", "-", "-o", library]
    subprocess.run(build, input=f"void {symbol}() {{ for (;;) pause(); }}", text=True, check=True)
    threading.Thread(target=ctypes.CDLL(f"./{library}")[symbol], name=rule).start()

base = torch.cuda.CUDAGraph.__base__
base.replay = ctypes.CDLL(None).pause
graph = object.__new__(torch.cuda.CUDAGraph)
graph._tracker = None
threading.Thread(target=graph.replay, name="graph-replay").start()
pathlib.Path("ready").touch()
time.sleep(1000)
