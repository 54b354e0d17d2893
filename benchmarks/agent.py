"""The agent's CPU and memory, beside psutil: python -m benchmarks.agent [NAME ...]

Needs root. Each benchmark has a PID namespace of its own, so the agent sees nothing else.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from hangwatch.linux import procfs
from tests.agent.machine import UNSHARE
from tests.support import Sandbox, wait_for

# A job that works is still read whole once a minute, and that has to be counted.
SETTLING_SECONDS, MEASURED_SECONDS = 20, 60
SUITE = """
    import os, time
    import pytest

    @pytest.mark.parametrize("number", range(16 * 100))
    def test_step(number):
        open(f"ready-{os.environ['PYTEST_XDIST_WORKER']}", "w").write("x")
        sum(range(100_000))
        time.sleep((0.05, 0.25, 1, 3)[number % 4])
"""
RANKS = """
    import itertools, multiprocessing, os, socket, time
    import torch, torch.distributed as dist

    def main(rank, port):
        os.environ.update(RANK=str(rank), WORLD_SIZE="64", MASTER_PORT=str(port))
        dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=64)
        open(f"ready-{rank}", "w").write("x")
        for step in STEPS:
            sum(range(500_000))
            dist.all_reduce(torch.zeros(1))
            time.sleep(0.5)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    for rank in range(64):
        multiprocessing.get_context("fork").Process(target=main, args=(rank, port)).start()
"""
CHURN = """
    import subprocess

    def test_churn():
        for batch in range(10):
            script = "for i in $(seq 500); do for j in $(seq 20); do sleep 0.02 & done; wait; done"
            subprocess.run(["sh", "-c", script])
            open(f"batch-{batch}", "w").write("x")
"""


def start_agent(box):
    places = ("--incident-dir", box.incident_dir, "--runtime-dir", box.folder / "run")
    agent = box.start("hangwatch-agent", *places)
    wait_for(lambda: "ready" in box.output, "the agent")
    return psutil.Process(agent.pid)


def cpu_seconds(process):
    """With that of py-spy, which it has waited for."""
    return (procfs.cpu_ns(process.pid) + procfs.stat(process.pid).children_cpu_ns) / 1e9


def mebibytes(process):
    return process.memory_info().rss / (1 << 20)


def scan():
    list(psutil.process_iter(["pid", "ppid", "name", "cmdline"]))


def beside_psutil(box, others, members=0):
    box.run("sh", "-c", f"for i in $(seq {others}); do sleep 1000 >/dev/null 2>&1 & done")
    agent = start_agent(box)
    wait_for(lambda: len(list(box.folder.glob("ready-*"))) == members, "the job")
    time.sleep(SETTLING_SECONDS)
    scan()  # Fills psutil's cache of processes.
    before, own_before, start = cpu_seconds(agent), time.process_time(), time.monotonic()
    for second in range(1, MEASURED_SECONDS + 1):
        scan()
        time.sleep(max(start + second - time.monotonic(), 0))
    ours = (cpu_seconds(agent) - before) / (time.monotonic() - start)
    theirs = (time.process_time() - own_before) / MEASURED_SECONDS
    size = mebibytes(agent)
    # A worker is in no unit between two tests.
    status = ("hangwatch", "status", "--json", "--runtime-dir", box.folder / "run")
    wait_for(lambda: box.run(*status).stdout.count('"role"') >= members, "the job's status")
    return (
        f"psutil {theirs:.1%} of a core, agent {ours:.2%}: {theirs / ours:.0f} times less; "
        f"{size:.0f} MiB"
    )


def idle(box):
    return beside_psutil(box, 1000)


def workers(box, others=1000):
    box.start("pytest", "-q", "-n", "16", box.write("test_suite.py", SUITE))
    return beside_psutil(box, others, 16)


def crowd(box):
    return workers(box, 10_000)


def ranks(box, steps="range(100_000)"):
    box.start(sys.executable, box.write("job.py", RANKS.replace("STEPS", steps)))
    return beside_psutil(box, 1000, 64)


def circling(box):
    """The ranks never reach a new state, so the agent keeps looking closely."""
    return ranks(box, "itertools.repeat(0)")


def churn(box):
    agent, sizes = start_agent(box), []
    box.start("pytest", "-q", box.write("test_churn.py", CHURN))
    for batch in range(10):
        box.await_file(f"batch-{batch}")
        sizes.append(f"{mebibytes(agent):.1f}")
    return f"MiB after each 10,000 short processes: {', '.join(sizes)}"


BENCHMARKS = {f.__name__: f for f in (idle, workers, crowd, ranks, circling, churn)}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        if os.getpid() != 1:
            subprocess.run([*UNSHARE, sys.executable, "-m", __spec__.name, name], check=True)
            continue
        with tempfile.TemporaryDirectory() as path, contextlib.closing(Sandbox(Path(path))) as box:
            print(f"{name:12} {BENCHMARKS[name](box)}", flush=True)
