"""What makes a GPU or MPI wait a hang, and what `auto` does about it."""

import contextlib
import subprocess

import pytest

from benchmarks.accuracy import gpu
from hangwatch.incident.model import Frame, Gpu
from hangwatch.judge.decision import Reason
from hangwatch.judge.policy import confidence, decide
from hangwatch.judge.spinning import Sampled, weigh
from hangwatch.libraries.matching import match_native
from hangwatch.observe.model import Look, Recorder, Snapshot
from hangwatch.observe.stack_model import NativeStack, Samples, StackFrame
from tests.judge.live import assessments, live_verdict
from tests.judge.replay import as_json, first_verdict, load, replace, verdict_of
from tests.support import BIN

# On a CPU it counts for hours. On a GPU it would wait.
IN_TORCH = """
import ctypes, pathlib, torch
ctypes.CDLL("./libcudart.so.12")
torch.set_num_threads(1)
zeros = torch.zeros(1).expand(10**14)
pathlib.Path("ready").write_text("ready")
len(zeros.view(-1).nonzero())
"""


def with_gpu(memory):
    gpus = (Gpu(device=0, utilisation=100, memory_utilisation=memory),)
    return lambda process: replace(process, gpus=gpus)


def test_utilisation_is_work_only_with_memory_traffic_and_where_no_gpu_is_awaited():
    assert verdict_of("hung/polls_for_ever", with_gpu(memory=40)) is None
    for unknown_or_idle in (None, 0):
        assert verdict_of("hung/polls_for_ever", with_gpu(unknown_or_idle)).cause == "no-progress"
    assert verdict_of("hung/gpu_kernel_never_ends", with_gpu(memory=40)).cause == "device-wait"


@pytest.mark.parametrize(
    ("name", "spared"),
    [
        ("all_ranks_stuck_on_gpus", Reason.LONG_KERNEL),
        ("gpu_kernel_never_ends", Reason.LONG_KERNEL),
        ("gpu_kernel_holds_up_a_barrier", Reason.LONG_KERNEL),
        ("mpi_ranks_use_different_communicators", Reason.UNSEEN_TRANSFER),
        ("mpi_rank_calls_another_collective", None),
        ("gpu_rank_is_a_step_behind", None),
        ("gpu_rank_takes_another_branch", None),
        ("gpu_ranks_sleep_in_abort", None),
        ("gpu_backward_waits_for_dead_rank", None),
        ("gpu_proxy_spins_in_the_blocked_rank", None),
        ("mpi_rank_raises", None),
    ],
)
def test_auto_needs_more_than_one_long_kernel_would_give(name, spared):
    verdict = verdict_of(f"hung/{name}", with_gpu(memory=0))
    decision = decide(verdict, "auto")
    assert (None if decision.end else decision.reason) is spared
    assert decide(verdict, "kill").end


def test_ranks_that_have_parted_are_spared_while_a_gpu_moves_data():
    verdict = verdict_of("hung/gpu_rank_takes_another_branch", with_gpu(memory=40))
    assert decide(verdict, "auto").reason is Reason.GPU_WORKS
    assert (
        "rank 1: GPU 0 at 100% utilisation, 40% memory utilisation" in as_json(verdict)["evidence"]
    )


def test_waits_that_spin_are_never_certain_since_data_may_be_moving_unseen():
    assert confidence(verdict_of("hung/mpi_rank_calls_another_collective")) == "high"


@pytest.mark.parametrize(("idle", "is_work"), [(0.5, True), (60.0, False)])
def test_collectives_that_go_on_completing_are_work(idle, is_work):
    recording = load("hung/all_ranks_stuck_on_gpus")

    def with_recorders(look):
        pids = look.request.stacks + look.request.survey
        recorders = tuple(Recorder(pid=pid, idle_seconds=idle) for pid in pids)
        return replace(look, request=replace(look.request, survey=pids), recorders=recorders)

    seen = [with_recorders(o) if isinstance(o, Look) else o for o in recording.observations]
    assert (first_verdict(seen, recording.settings) is None) == is_work


@pytest.mark.parametrize(("connections", "is_work"), [(512, False), (1, True)])
def test_keep_alives_on_many_connections_are_no_bulk_data(connections, is_work):
    recording = load("hung/all_ranks_stuck_on_gpus")

    def talking(turn, snapshot):
        traffic = {"net_bytes": turn * 512 * 60, "net_moves": turn * connections}
        return replace(snapshot, processes=tuple(replace(p, **traffic) for p in snapshot.processes))

    seen = [
        talking(turn, each) if isinstance(each, Snapshot) else each
        for turn, each in enumerate(recording.observations)
    ]
    assert (first_verdict(seen, recording.settings) is None) == is_work


@pytest.mark.parametrize(
    ("inner", "outer", "is_work"),
    [
        ("sched_yield", "PMPI_File_write_at_all", False),
        ("__libc_pwrite", "PMPI_File_write_at_all", True),
        ("fsync", "PMPI_File_sync", True),
        ("sched_yield", "PMPI_File_write_at", True),
        ("process_vm_readv", "MPI_Allreduce_c", True),
    ],
)
def test_moving_data_inside_an_mpi_call_is_work(inner, outer, is_work):
    frames = [Frame(function=name, file="/libmpi.so", native=True) for name in (inner, outer)]
    assert (match_native(frames) is None) == is_work


def test_a_walk_that_breaks_off_inside_the_library_is_no_sign_of_work():
    def stack(*functions, is_whole):
        frames = tuple(
            StackFrame(function=name, file="/libmpi.so", native=True) for name in functions
        )
        return NativeStack(frames=frames, addresses=(1,) * len(frames), is_whole=is_whole)

    stacks = (stack("??", is_whole=False), *[stack("??", "MPI_Recv", is_whole=True)] * 5)
    assert weigh(Samples(pid=1, tid=1, stacks=stacks)).match.call == "MPI_Recv"
    assert weigh(Samples(pid=1, tid=1, stacks=stacks[1:3])) == Sampled()


def test_a_thread_that_is_frozen_in_a_torch_call_is_a_waiter(sandbox, without_native_stacks):
    gpu.compile_library(gpu.RUNTIME, sandbox.folder / "libcudart.so.12")
    incident = as_json(live_verdict(sandbox, IN_TORCH))
    assert incident["cause"] == "device-wait"
    assert "in Tensor.nonzero at job.py:7" in incident["summary"]


def test_the_same_call_is_work_where_samples_show_it_on_the_cpu(sandbox):
    gpu.compile_library(gpu.RUNTIME, sandbox.folder / "libcudart.so.12")
    with contextlib.closing(assessments(sandbox, IN_TORCH)) as steps:
        for step in steps:
            assert not step.verdicts
            if step.view.now > 6:
                break
    (process,) = step.view.history.live()
    assert process.main.python_match.call == "Tensor.nonzero"
    assert process.main.sampled.is_work


def test_a_loop_that_polls_a_collective_waits_for_the_rank_that_is_not_in_it(sandbox):
    program = """
        import os, pathlib, threading, torch, torch.distributed as dist
        rank, polls = int(os.fork() == 0), 0
        os.environ["RANK"] = str(rank)
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        if rank:
            threading.Event().wait()
        work = dist.all_reduce(torch.ones(1), async_op=True)
        pathlib.Path("ready").write_text("ready")
        while not work.is_completed():
            polls += 1
    """
    incident = as_json(live_verdict(sandbox, program))
    assert "in a loop that polls a collective" in incident["summary"]
    assert [culprit["rank"] for culprit in incident["culprits"]] == [1]


def test_a_loop_that_polls_an_event_waits_for_the_gpu(sandbox):
    # A CPU's event is always done, so the loop's test is the wrong way round.
    program = """
        import pathlib, time, torch
        event, polls = torch.Event("cpu"), 0
        pathlib.Path("ready").write_text("ready")
        while event.query():
            polls += 1
            time.sleep(0.01)
    """
    verdict = live_verdict(sandbox, program)
    assert "in a loop that polls the GPU" in as_json(verdict)["summary"]
    assert (verdict.cause, decide(verdict, "auto").reason) == ("device-wait", Reason.LONG_KERNEL)


def test_the_ranks_of_a_c_program_are_compared_too(sandbox):
    source = """
        #include <mpi.h>
        #include <stdio.h>
        int main(void) {
            int rank, sum;
            MPI_Init(0, 0);
            MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            FILE *ready = fopen("ready", "w"); fputs("ready", ready); fclose(ready);
            if (rank == 1) return MPI_Finalize();
            MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        }
    """
    build = [BIN / "mpicc", sandbox.write("sum.c", source), "-o", sandbox.folder / "sum"]
    subprocess.run(build, check=True)
    incident = as_json(live_verdict(sandbox, "", BIN / "mpiexec", "-n", "2", "./sum"))
    assert [culprit["rank"] for culprit in incident["culprits"]] == [1]
    chain = "in MPI_Allreduce in main for rank 1; rank 1 is blocked in MPI_Finalize in main"
    assert chain in incident["summary"]
    waiter = next(process for process in incident["processes"] if process["rank"] == 0)
    assert "main" in [frame["function"] for frame in waiter["threads"][0]["frames"]]
