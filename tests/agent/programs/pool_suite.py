"""A test that starts a pool and never ends, as a distributed harness does. It needs no torch."""

import ctypes
import fcntl
import multiprocessing
import os
import socket
import subprocess
from multiprocessing import shared_memory

from marks import mark


def be_rank(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2")
    with socket.create_server(("127.0.0.1", 0)) as server, open(f"{os.getpid()}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        mark(f"port{rank}", server.getsockname()[1])
        mark(f"rank{rank}")
        # Only a native stack tells what this waits in.
        mutex, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
        libc.pthread_mutex_lock(mutex)
        libc.pthread_mutex_lock(mutex)


def test_stuck():
    memory = shared_memory.SharedMemory(f"hangwatch-{os.getpid()}-{os.urandom(4).hex()}", True, 64)
    mark("memory", memory.name)
    mark("helper", subprocess.Popen(["sleep", "1000"]).pid)
    kept = subprocess.Popen(["sleep", "1000"], env=os.environ | {"HANGWATCH_KEEP": "1"})
    mark("kept", kept.pid)
    mark("test")
    with multiprocessing.get_context("forkserver").Pool(2) as pool:
        pool.map(be_rank, range(2), chunksize=1)


def test_other():
    pass
