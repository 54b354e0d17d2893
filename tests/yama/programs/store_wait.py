"""Rank 1 blocks before it sets a key. Rank 0's wait for that has no Python frame of torch's."""

import queue

import marks
import torch.distributed as dist

CASE = {
    "command": "torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 "
    "--local-addr 127.0.0.1 {file}",
    "causes": ["store-wait"],
    "mentions": "TCPStore.wait",
    "shows": ["c10d::TCPStore::"],
}

dist.init_process_group("gloo")
store = dist.distributed_c10d._get_default_store()
if dist.get_rank() == 1:
    marks.culprit(1)
    queue.Queue().get()
else:
    marks.waiter(0)
    store.wait(["ready/1"])
