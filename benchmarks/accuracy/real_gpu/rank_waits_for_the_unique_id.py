"""Rank 0 never starts its first collective. It never touches the GPU either, so one is enough."""

import threading

import marks

CASE = {"causes": ["store-wait"], "mentions": "NCCL"}


def body(rank):
    import torch
    import torch.distributed as dist

    dist.init_process_group("nccl")
    if rank == 0:
        marks.culprit(rank)
        threading.Event().wait()
    gradient = torch.ones(8, device="cuda:0")
    marks.waiter(rank)
    dist.all_reduce(gradient)


if __name__ == "__main__":
    marks.run_ranks(body, 2)
