"""Rank 0 waits for its pool, and rank 1 polls for a signal file (mosaicml/llm-foundry#716)."""

import multiprocessing
import os
import time

import marks

CASE = {"finished": 2}


def body(rank):
    import torch.distributed as dist

    dist.init_process_group("gloo")
    if rank == 0:
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(marks.compute, [1, 13])
        os.mkdir("prepared")
    while not os.path.exists("prepared"):
        time.sleep(0.1)
    dist.barrier()
    marks.finished()
    dist.destroy_process_group()


if __name__ == "__main__":
    marks.run_ranks(body, 2)
