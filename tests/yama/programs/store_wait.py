"""Rank 1 blocks before it sets a key. Rank 0's wait for that has no Python frame of torch's.

The launcher forks, so torch is imported once, and the ranks' numbers are only in their memory.
"""

import multiprocessing
import queue

import marks
import torch.distributed as dist

CASE = {"causes": ["store-wait"], "mentions": "TCPStore.wait", "shows": ["c10d::TCPStore::"]}


def body(rank):
    dist.init_process_group("gloo")
    store = dist.distributed_c10d._get_default_store()
    if rank == 1:
        marks.culprit(rank)
        queue.Queue().get()
    else:
        marks.waiter(rank)
        store.wait(["ready/1"])


port, forking = marks.free_port(), multiprocessing.get_context("fork")
ranks = [forking.Process(target=marks.enter_rank, args=(body, rank, 2, port)) for rank in (0, 1)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
raise SystemExit(any(process.exitcode for process in ranks))
