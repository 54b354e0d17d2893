"""One process that fails as the argument says."""

import ctypes
import queue
import socket
import subprocess
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist
from torch.utils import cpp_extension

fault = sys.argv[1]
soon = timedelta(seconds=1)
if fault == "port":
    with socket.create_server(("127.0.0.1", 0)) as taken:
        dist.TCPStore("127.0.0.1", taken.getsockname()[1], 1, is_master=True)
elif fault == "key":
    dist.TCPStore("127.0.0.1", 0, 1, is_master=True, timeout=soon).get("never")
elif fault == "rendezvous":
    dist.TCPStore("127.0.0.1", 0, 2, is_master=True, timeout=soon)
elif fault == "empty":
    queue.Queue().get(timeout=0.01)
with tempfile.TemporaryDirectory() as folder:
    source = Path(folder, "fused.cpp")
    if fault == "build":
        source.write_text("#include <missing_kernel.h>\n")
        cpp_extension.load("fused", [str(source)], build_directory=folder)
    elif fault == "symbol":
        source.write_text('extern "C" int absent(); int call() { return absent(); }\n')
        subprocess.run(["c++", "-shared", "-fPIC", source, "-o", f"{folder}/fused.so"], check=True)
        ctypes.CDLL(f"{folder}/fused.so")
