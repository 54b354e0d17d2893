"""Two GPUs. Rank 0 dies, and rank 1 waits for the result of its next all-reduce."""

import os

import marks

CASE = {"causes": ["device-wait"]}


def body(rank):
    import torch
    import torch.distributed as dist

    # Or torch would abort the communicator itself, if NCCL noticed the death.
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl")
    gradient = torch.ones(8, device="cuda")
    dist.all_reduce(gradient)
    gradient.sum().item()
    if rank == 0:
        marks.dying_culprit(rank)
        os._exit(1)
    dist.all_reduce(gradient)
    marks.waiter(rank)
    gradient.sum().item()


if __name__ == "__main__":
    marks.run_ranks(body, 2)
