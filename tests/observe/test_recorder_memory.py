"""The Flight Recorder, read from the memory of real ranks that know nothing of hangwatch."""

import ctypes
import importlib.util
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from hangwatch.linux.memory import Memory
from hangwatch.observe.recorder import layouts, memory
from hangwatch.observe.recorder.entries import MAX_COLLECTIVES, Call, Entry, Group, group_records
from hangwatch.observe.recorder.memory import UnknownLayout, read_from_memory
from hangwatch.observe.recorder.server import parse_dumps
from tests.support import HANGWATCH

RANK = """\
import json, os, pathlib, time, torch, torch.distributed as dist
dump = torch._C._distributed_c10d._dump_fr_trace_json
def join(store):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/{store}", rank=rank, world_size=2)
rank = int(os.fork() == 0)
join("earlier")
for _ in range(7):
    dist.barrier()
dist.destroy_process_group()
join("store")
pair, unused = dist.new_group(group_desc="pair"), dist.new_group()
for _ in range(70):
    dist.all_gather([torch.ones(1)] * 2, torch.ones(1))
if rank == 0:
    # gloo's thread wakes the caller first, and retires the entry only when it next gets the CPU.
    while not all(entry["retired"] for entry in json.loads(dump()).get("entries", ())):
        time.sleep(0.01)
    works = [dist.broadcast(torch.ones(3, 4).double(), 1, pair, True) for _ in range(60)]
    works.append(dist.all_reduce(torch.ones(2, dtype=torch.bfloat16), async_op=True))
    pathlib.Path("dump").write_bytes(dump())
    pathlib.Path("ready").write_text("ready")
time.sleep(1000)
"""


@pytest.mark.parametrize("size", [2000, 100], ids=["with room", "gone round"])
def test_it_agrees_with_torchs_own_dump_and_adds_the_lines(sandbox, size):
    script = sandbox.write("rank.py", RANK)
    job = sandbox.start(sys.executable, script, env={"TORCH_FR_BUFFER_SIZE": str(size)})
    sandbox.await_file("ready")
    unused, pair, default = read_from_memory(job.pid).groups
    assert (unused.collectives, pair.description) == ((), "pair")
    assert [entry.sequence for entry in pair.collectives] == [*range(1, 41), *range(53, 61)]
    assert {entry.site for entry in pair.collectives} == {(str(script), 18)}
    assert [entry.site for entry in default.collectives[-2:]] == [None, (str(script), 19)]

    def without_lines(record):
        return replace(record, collectives=tuple(replace(c, site=None) for c in record.collectives))

    dumped = parse_dumps([(sandbox.folder / "dump").read_bytes()])
    assert (without_lines(pair), without_lines(default)) == dumped


def test_a_rank_that_records_nothing_is_not_taken_for_one_that_is_behind(sandbox):
    script = sandbox.write("rank.py", RANK)
    job = sandbox.start(sys.executable, script, env={"TORCH_FR_BUFFER_SIZE": "0"})
    sandbox.await_file("ready")
    assert read_from_memory(job.pid) is None


def test_the_layout_is_that_of_the_installed_header(sandbox):
    include = Path(importlib.util.find_spec("torch").origin).with_name("include")
    header = (include / "torch/csrc/distributed/c10d/FlightRecorder.hpp").read_text()
    declaration = header[header.index("  struct Entry {") : header.index("  bool enabled_")]
    names = ["pg_id", "collective_seq_id", "profiling_name", "traceback", "time_created"]
    names += ["time_discovered_completed", "input_dims", "input_dtypes", "sizes", "retired"]
    members = dict(zip([*names, "is_p2p"], [*names, "isP2P"], strict=True))
    offsets = ", ".join(f"offsetof(Entry, {member}_)" for member in members.values())
    source = f"""
        #include <c10/util/SmallVector.h>
        #include <torch/headeronly/core/ScalarType.h>
        #include <cstdio>
        #include <optional>
        #include <thread>
        namespace c10 {{ using time_t = int64_t; }}
        namespace torch {{ struct CapturedTraceback; }}
        struct EventType;
        {declaration}
        int main() {{ for (size_t each : {{sizeof(Entry), {offsets}}}) printf("%zu ", each); }}
    """
    build = ["c++", "-w", "-std=c++20", "-I", include, sandbox.write("offsets.cpp", source)]
    subprocess.run(build, cwd=sandbox.folder, check=True)
    kind = layouts.entry_types()[0]
    expected = [ctypes.sizeof(kind), *(getattr(kind, name).offset for name in members)]
    assert list(map(int, sandbox.run("./a.out").stdout.split())) == expected


def read_ring(entries):
    start = ctypes.addressof(entries)
    ring = layouts.Ring(is_enabled=True, entries=(start, start + ctypes.sizeof(entries)))
    with Memory(os.getpid()) as own:
        return list(memory._Reader(own, None).entries(ctypes.addressof(ring)))


@pytest.mark.parametrize("kind", layouts.entry_types())
@pytest.mark.parametrize("count", [1, 2, 63, 64])
def test_every_layout_is_told_from_the_others(kind, count):
    name, entries = ctypes.create_string_buffer(b"nccl:all_reduce"), (kind * count)()
    for number, entry in enumerate(entries):
        entry.profiling_name.start, entry.collective_seq_id = ctypes.addressof(name), number
        entry.retired = entry.time_discovered_completed.is_set = number % 2
    assert [(e.sequence, e.is_retired, e.is_completed) for e in read_ring(entries)] == [
        (number, number % 2, number % 2) for number in range(count)
    ]


def test_any_other_bytes_are_refused():
    size = 4 * ctypes.sizeof(layouts.entry_types()[0])
    with pytest.raises(UnknownLayout):
        read_ring(ctypes.create_string_buffer(random.Random(0).randbytes(size), size))


def nccl(sequence, *, retired=False, completed=False):
    return Entry(Group("0", "", "nccl", 0), sequence, 0, retired, completed, lambda: Call("nccl:x"))


def unfinished(*entries):
    (record,) = group_records(entries, (), {})
    assert len(record.collectives) <= MAX_COLLECTIVES
    return [entry.sequence for entry in record.collectives if not entry.finished]


def test_the_oldest_unfinished_entry_is_kept_however_far_the_cpu_has_run():
    found = unfinished(*(nccl(n, retired=n < 500, completed=n < 500) for n in range(2000)))
    assert (found[0], found[-1]) == (500, 1999)


def test_an_entry_that_nccl_retired_without_completing_it_has_timed_out():
    assert unfinished(nccl(1, retired=True, completed=True), nccl(2, retired=True)) == [2]


def test_the_parts_of_a_coalesced_block_are_finished_with_it():
    assert unfinished(nccl(1), nccl(1), nccl(1, retired=True, completed=True), nccl(2)) == [2]


SHOWS = (
    "import json, os; print(json.dumps({k: v for k, v in os.environ.items() if 'BUFFER_S' in k}))"
)
NEW, OLD = "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"


@pytest.mark.parametrize(
    ("version", "given", "expected"),
    [
        ("2.9.1", {}, {NEW: "2000"}),
        ("2.11.0", {}, {}),
        ("2.6.0+cu124", {}, {OLD: "2000"}),
        ("2.9.1", {NEW: "0"}, {NEW: "0"}),
        ("2.9.1", {OLD: "50"}, {OLD: "50"}),
    ],
)
def test_run_sizes_the_buffer_by_the_name_that_the_jobs_torch_knows(
    sandbox, version, given, expected
):
    (sandbox.folder / f"env/lib/python3.11/site-packages/torch-{version}.dist-info").mkdir(
        parents=True
    )
    (sandbox.folder / "env/bin").mkdir()
    (python := sandbox.folder / "env/bin/python").symlink_to(os.path.realpath(sys.executable))
    result = sandbox.run(HANGWATCH, "run", "--", python, "-c", SHOWS, env=given)
    assert json.loads(result.stdout) == expected


@pytest.mark.parametrize(("flags", "expected"), [(["--hangwatch"], {NEW: "2000"}), ([], {})])
def test_the_plugin_sizes_it_only_for_a_watcher(sandbox, flags, expected):
    sandbox.write("test_it.py", f"def test(): {SHOWS}")
    (sandbox.folder / "torch-2.9.1.dist-info").mkdir()
    result = sandbox.run(sys.executable, "-m", "pytest", "-qs", *flags)
    assert json.loads(result.stdout.splitlines()[0]) == expected
