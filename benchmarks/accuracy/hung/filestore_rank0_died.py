"""Rank 0 crashes; the others poll a FileStore for its key, which takes 30 minutes to time out."""

import datetime
import os

import marks

CASE = {"causes": ["store-wait"]}


def body(rank):
    import torch.distributed as dist

    dist.init_process_group(
        "gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=3
    )
    store = dist.distributed_c10d._get_default_store()
    store.set_timeout(datetime.timedelta(minutes=30))
    if rank == 0:
        marks.compute(2)
        marks.dying_culprit(rank)
        os._exit(1)
    marks.waiter(rank)
    store.get("0")


if __name__ == "__main__":
    marks.run_ranks(body, 3)
