"""Rank 1 stops beating in a busy loop, and rank 0 waits for it."""

import marks

import hangwatch

CASE = {"options": "--heartbeat-timeout 5", "causes": ["collective-wait"], "mentions": "step 3"}


def body(rank):
    import torch.distributed as dist

    dist.init_process_group("gloo")
    for _ in range(3):
        dist.barrier()
        hangwatch.beat()
    if rank == 1:
        marks.culprit(rank)
        marks.compute(3600)
    marks.waiter(rank)
    dist.barrier()


if __name__ == "__main__":
    marks.run_ranks(body, 2)
