"""Rank 0 sends to rank 1, which has gone on to a barrier with rank 2."""

import marks

CASE = {"causes": ["collective-wait"], "mentions": "send", "stall_timeout": 45, "within": 20}


def body(rank):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    if rank == 0:
        marks.culprit(rank)
        dist.send(torch.ones(8), dst=1)
    marks.waiter(rank)
    dist.barrier()


if __name__ == "__main__":
    marks.run_ranks(body, 3)
