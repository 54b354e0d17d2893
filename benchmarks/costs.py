"""What watching costs, each beside its baseline: python -m benchmarks.costs [NAME ...]"""

import contextlib
import functools
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from hangwatch.config.settings import Settings
from hangwatch.cpython.interpreter import find_interpreter
from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.linux.tools import py_spy_path
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.model import Request
from hangwatch.observe.observer import Observer
from hangwatch.observe.origin import read_origin
from tests.support import HANGWATCH, Sandbox, wait_for

RUN = (HANGWATCH, "run", "--")
COMPUTES = """
    import hashlib, time
    block, start = bytes(1 << 20), time.perf_counter()
    for _ in range(8000):
        hashlib.sha256(block).digest()
    print(time.perf_counter() - start)
"""
RANKS = """
    import multiprocessing, socket, threading, time
    import torch, torch.distributed as dist

    def main(rank, world, port):
        dist.init_process_group("gloo", f"tcp://127.0.0.1:{{port}}", rank=rank, world_size=world)
        {}

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    for rank in range({world}):
        multiprocessing.get_context("fork").Process(target=main, args=(rank, {world}, port)).start()
"""
REDUCES = """tensor, start = torch.ones(1 << 18), time.perf_counter()
        for _ in range(800):
            dist.all_reduce(tensor.zero_())
        rank or print(time.perf_counter() - start)"""
WAITS = """open(f"ready-{rank}", "w").write("x")
        store = dist.distributed_c10d._get_default_store()
        store.get("key") if rank else threading.Event().wait()"""
STEPS = """for step in range(100_000):
            time.sleep(0.5 if rank == 1 else 0)
            dist.barrier()
            step == 20 and open(f"ready-{rank}", "w").write("x")"""


def wall_time(box, *command):
    start = time.perf_counter()
    assert box.run(*command).returncode == 0
    return time.perf_counter() - start


def side_by_side(rounds, baseline, watched):
    """The two in turn, so that a change in the machine's speed falls on both."""
    pairs = [(baseline(), watched()) for _ in range(rounds)]
    plain, ours = (statistics.median(times) for times in zip(*pairs, strict=True))
    changes = sorted(second / first - 1 for first, second in pairs)
    return (
        f"{plain:.3f} s, then {ours:.3f} s: {statistics.median(changes):+.1%} "
        f"(rounds from {changes[0]:+.1%} to {changes[-1]:+.1%})"
    )


def slowdown(box, source):
    job = (sys.executable, box.write("job.py", source))
    return side_by_side(
        7, lambda: float(box.run(*job).stdout), lambda: float(box.run(*RUN, *job).stdout)
    )


def computing(box):
    return slowdown(box, COMPUTES)


def all_reduce(box):
    return slowdown(box, RANKS.format(REDUCES, world=2))


def start_up(box):
    return side_by_side(
        20,
        lambda: wall_time(box, sys.executable, "-c", "pass"),
        lambda: wall_time(box, *RUN, "true"),
    )


def output(box):
    """The job times itself, so that `start_up` is not counted again."""
    source = """
        import sys, time
        block, start = b"x" * 99 + b"\\n", time.perf_counter()
        with open(1, "wb") as out:
            for _ in range(10_000_000):
                out.write(block)
        print(time.perf_counter() - start, file=sys.stderr)
    """
    job = (sys.executable, box.write("job.py", source))
    piped = ("sh", "-c", '"$@" | cat >/dev/null', "-")
    return side_by_side(
        5,
        lambda: float(box.run(*piped, *job).stderr),
        lambda: float(box.run(*piped, *RUN, *job).stderr),
    )


def stuck_ranks(box):
    """All of `attach`'s time counts but the stall timeout itself."""
    job = box.start(sys.executable, box.write("job.py", RANKS.format(WAITS, world=64)))
    for rank in range(64):
        box.await_file(f"ready-{rank}")
    start = time.perf_counter()
    attach = box.start(HANGWATCH, "attach", job.pid, "--stall-timeout", "5")
    [incident] = wait_for(box.incidents)
    ours = time.perf_counter() - start - 5
    attach.kill()
    assert [culprit["rank"] for culprit in incident["culprits"]] == [0], incident["summary"]
    assert not any(process["unreadable"] for process in incident["processes"])
    start = time.perf_counter()
    for rank in psutil.Process(job.pid).children():
        dump = [py_spy_path(), "dump", "--native", "--pid", str(rank.pid)]
        subprocess.run(dump, stdout=subprocess.DEVNULL, check=True)
    theirs = time.perf_counter() - start
    return f"py-spy on each in turn {theirs:.1f} s, verdict {ours:.1f} s: {theirs / ours:.0f} times"


def cpu_time(work):
    """With that of the programs that it runs."""

    def used():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    before = used()
    result = work()
    return used() - before, result


def rank_stacks(box):
    """The Python stacks of 64 ranks, against a plain `py-spy dump` on each, in CPU time.

    A watcher keeps what it has learned of a process's code, and py-spy cannot. So the first read
    is given apart. A glimpse adds source lines and loop positions, and a look adds every state.
    """
    job = box.start(sys.executable, box.write("job.py", RANKS.format(WAITS, world=64)))
    for rank in range(64):
        box.await_file(f"ready-{rank}")
    pids = tuple(rank.pid for rank in psutil.Process(job.pid).children())
    find = functools.cache(find_interpreter)

    def dump(pid):
        text = subprocess.check_output([py_spy_path(), "dump", "--pid", str(pid)], text=True)
        return re.findall(r"^ +(?:\S+\.)?(\S+) \(.*:(\d+)\)$", text, re.MULTILINE)

    def stacks(pid):
        with find(pid).open() as heap:
            return [(f.code.name, str(f.line)) for t in heap.threads() for f in t.frames]

    theirs, dumped = cpu_time(lambda: list(map(dump, pids)))
    observer = Observer(Lineage(procfs.stat(job.pid), ProcessTable()), read_origin(job.pid))
    observer.snapshot(lightly=True)
    rows = [f"py-spy on each {theirs * 1000:.0f} ms"]
    for name, read in (
        ("stacks", lambda: list(map(stacks, pids))),
        ("glimpses", lambda: list(map(observer.glimpse, pids))),
        ("looks", lambda: observer.look(Request(stacks=pids))),
    ):
        first, *later = (cpu_time(read)[0] for _ in range(6))
        usual = statistics.median(later)
        rows.append(
            f"{name} {usual * 1000:.1f} ms: {theirs / usual:.0f} times "
            f"(the first time {first * 1000:.0f} ms: {theirs / first:.0f} times)"
        )
    assert list(map(stacks, pids)) == dumped, "the two do not agree"
    observer.close()
    return "; ".join(rows)


def cancelled_ranks(box):
    """From SIGTERM to the snapshot's file, for 64 ranks at work."""
    job, times = box.write("job.py", RANKS.format(STEPS, world=64)), []
    for _ in range(3):
        run = box.start(*RUN, sys.executable, job)
        for rank in range(64):
            box.await_file(f"ready-{rank}")
        start = time.time()
        run.terminate()
        run.wait()
        [snapshot] = box.incidents("snapshot")
        times.append((box.incident_dir / f"{snapshot['id']}.json").stat().st_mtime - start)
        ranks = [process for process in snapshot["processes"] if process["role"] == "rank"]
        assert len(ranks) == 64 and all(rank["threads"][0]["frames"] for rank in ranks)
        assert [culprit["rank"] for culprit in snapshot["culprits"]] == [1], snapshot["summary"]
        for path in (*box.folder.glob("ready-*"), *box.incident_dir.iterdir()):
            path.unlink()
    return f"{min(times):.2f} to {max(times):.2f} s"


def delay(box):
    """At the default timeout. The hangs begin at different points between two samples."""
    source = """
        import sys, time
        until = time.time() + float(sys.argv[1])
        while time.time() < until:
            pass
        open(f"{sys.argv[1]}-began", "w").write(str(time.time()))
        {}
    """
    waits = ("sys.stdin.read()", "while True: time.sleep(0.3)")
    began = {}
    for number in range(8):
        seconds, job = 4 + number / 4, source.replace("{}", waits[number % 2])
        folder = box.folder / str(number)
        program = box.write(f"job{number}.py", job)
        box.start(
            HANGWATCH, "run", "--incident-dir", folder, "--", sys.executable, program, seconds
        )
        began[folder] = float(box.await_file(f"{seconds}-began"))
    delays = []
    for folder, start in began.items():
        wait_for(lambda folder=folder: any(folder.glob("*.json")), "the incident", seconds=200)
        delays.append(time.time() - start - Settings().stall_timeout)
    return f"{min(delays):.1f} to {max(delays):.1f} s beyond the stall timeout"


BENCHMARKS = {
    each.__name__: each
    for each in (
        start_up,
        computing,
        all_reduce,
        output,
        rank_stacks,
        stuck_ranks,
        cancelled_ranks,
        delay,
    )
}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as path, contextlib.closing(Sandbox(Path(path))) as box:
            print(f"{name:12} {BENCHMARKS[name](box)}", flush=True)
