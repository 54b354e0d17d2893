"""Our own walk of a native stack, and the names that it finds."""

import os
import random
import subprocess

import psutil
import pytest

from hangwatch.linux import symbol_tables
from hangwatch.linux.memory import Memory
from hangwatch.linux.sampler import DWARF_ORDER, PROGRAM_COUNTER
from hangwatch.linux.unwind import MAX_FRAMES, Unwinder
from hangwatch.observe.samples import sample_threads
from tests.support import wait_for

PROGRAM = """
#include <alloca.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
volatile int signals;
static void count(int _) { signals++; }
#define KEPT __attribute__((noinline, noclone))
KEPT static void inner(char *room) {
    for (struct timespec now;; room[0]++) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        if (signals == 200) signals++, puts("counted"), fflush(stdout);
    }
}
KEPT static void outer(int size) { inner(alloca(size)); }
int main(int count_of_arguments, char **_) {
    signal(SIGRTMIN, count);
    puts("ready"), fflush(stdout);
    outer(count_of_arguments * 99);
}"""


def start(sandbox, *flags):
    build = ["cc", *flags, sandbox.write("spins.c", PROGRAM), "-o", sandbox.folder / "spins"]
    subprocess.run(build, check=True)
    pid = sandbox.start("./spins").pid
    wait_for(lambda: "ready" in sandbox.output and psutil.Process(pid).cpu_times().user > 0.02)
    return pid


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -no-pie"])
def test_a_running_thread_is_walked_to_its_start(sandbox, flags):
    pid = start(sandbox, *flags.split())
    (samples,) = sample_threads([(pid, pid)])
    # A stop in a linker's stub cannot be walked.
    whole = [stack for stack in samples.stacks if stack.is_whole]
    assert whole
    for stack in whole:
        own = [frame.function for frame in stack.frames if frame.file.endswith("/spins")]
        assert own[-4:] == ["inner", "outer", "main", "_start"]


def test_stops_lose_no_signal(sandbox):
    pid = start(sandbox)
    sends = f"for i in $(seq 200); do kill -RTMIN {pid}; sleep 0.002; done"
    sender = sandbox.start("bash", "-c", sends)
    while sender.poll() is None:
        list(sample_threads([(pid, pid)]))
    wait_for(lambda: "counted" in sandbox.output)
    assert psutil.Process(pid).status() == psutil.STATUS_RUNNING


def test_a_thread_that_cannot_be_stopped_hides_no_other(sandbox):
    pid = start(sandbox)
    gone, there = sample_threads([(pid, 1 << 30), (pid, pid)])
    assert (gone.stacks, bool(there.stacks)) == ((), True)


def test_any_registers_and_stack_end_the_walk():
    chance = random.Random(0)
    with Memory(os.getpid()) as memory:
        unwinder = Unwinder(os.getpid(), memory)
        places = [chance.randrange(*chance.choice(unwinder._code)[:2]) for _ in range(300)]
        stack = b"".join(place.to_bytes(8, "little") for place in places)
        for place in places:
            registers = dict.fromkeys(range(len(DWARF_ORDER)), 1 << 40) | {PROGRAM_COUNTER: place}
            assert 1 <= len(list(unwinder.calls(registers, stack))) <= MAX_FRAMES


@pytest.mark.parametrize("size", [0, 3, 64, 5000])
def test_a_broken_library_has_no_names(tmp_path, size):
    with open("/proc/self/exe", "rb") as whole:
        (path := tmp_path / "cut.so").write_bytes(whole.read(size))
    assert symbol_tables.function_at(os.getpid(), str(path), 4096) is None
    assert symbol_tables.offsets_of(os.getpid(), str(path), b"main") == ()


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("cudaMalloc", "cudaMalloc"),
        ("_Z17ncclProxyProgressPv", "ncclProxyProgress"),
        ("_ZL4spini", "spin"),
        ("_ZNK3c104cuda10CUDAStream11synchronizeEv", "c10::cuda::CUDAStream::synchronize"),
        ("_ZN4c10d16ProcessGroupGlooD2Ev", "c10d::ProcessGroupGloo::~ProcessGroupGloo"),
        ("_ZN4c10d8TCPStoreC1ESs", "c10d::TCPStore::TCPStore"),
        ("_ZNSt6thread4joinEv", "std::thread::join"),
        ("_ZN2at6native10gpu_kernelIiEEvv", "at::native::gpu_kernel"),
        ("_ZN999short", "short"),
        ("_Z", "_Z"),
    ],
)
def test_demangling(symbol, name):
    assert symbol_tables.demangled(symbol) == name
