"""All stacks are the same, but rank 2 is reducing in another group. Only the recorder tells."""

import marks

import hangwatch

CASE = {"causes": ["collective-mismatch"], "mentions": "collective #"}


def body(rank):
    import torch
    import torch.distributed as dist

    hangwatch.torch.enable()
    dist.init_process_group("gloo")
    other = dist.new_group()
    dist.barrier(other)
    dist.barrier()
    (marks.culprit if rank == 2 else marks.waiter)(rank)
    dist.all_reduce(torch.ones(8), group=other if rank == 2 else None)


if __name__ == "__main__":
    marks.run_ranks(body, 3)
