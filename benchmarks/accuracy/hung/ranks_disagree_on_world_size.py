"""Rank 0 expects four ranks; the three that were started expect three."""

import os

import marks

CASE = {"causes": ["store-wait"], "mentions": "world size"}


def body(rank):
    import torch.distributed as dist

    if rank == 0:
        os.environ["WORLD_SIZE"] = "4"
    (marks.waiter if rank else marks.culprit)(rank)
    dist.init_process_group("gloo")


if __name__ == "__main__":
    marks.run_ranks(body, 3)
