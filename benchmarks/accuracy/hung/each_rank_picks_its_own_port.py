"""Every rank looks for a free port by itself, and none sets RANK (pytorch/pytorch#53395)."""

import os

import marks
import torch.distributed as dist
import torch.multiprocessing

CASE = {"causes": ["store-wait"], "mentions": "address"}


def set_up(index, count):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(marks.free_port()))
    marks.culprit(index)
    dist.init_process_group("gloo", rank=index, world_size=count)


if __name__ == "__main__":
    torch.multiprocessing.spawn(set_up, args=(2,), nprocs=2)
