"""Rank 0 leaves with a collective unfinished, which rank 1 never enters."""

import signal

import marks

CASE = {"causes": ["collective-wait"], "mentions": "destroy_process_group"}


def body(rank):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    if rank == 1:
        marks.culprit(rank)
        signal.pause()
    dist.all_reduce(torch.ones(8), async_op=True)
    marks.waiter(rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    marks.run_ranks(body, 2)
