"""Rank 2 does not make the group that the others make (as in pytorch/pytorch#173608)."""

import marks

CASE = {"causes": ["store-wait"], "mentions": "new_group"}


def body(rank):
    import torch.distributed as dist

    dist.init_process_group("gloo")
    if rank == 2:
        marks.culprit(rank)
    else:
        marks.waiter(rank)
        dist.new_group([0, 1, 2])
    dist.barrier()


if __name__ == "__main__":
    marks.run_ranks(body, 3)
