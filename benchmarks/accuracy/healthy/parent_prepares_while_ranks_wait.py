"""The launcher computes what its ranks wait for in the store."""

import multiprocessing

import marks
import torch.distributed as dist

CASE = {"finished": 2}


def body(rank, port):
    dist.TCPStore("127.0.0.1", port).get("vocabulary")
    marks.finished()


if __name__ == "__main__":
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    context = multiprocessing.get_context("spawn")
    ranks = [context.Process(target=body, args=(rank, store.port)) for rank in range(2)]
    for rank in ranks:
        rank.start()
    marks.compute(18)
    store.set("vocabulary", "ready")
    for rank in ranks:
        rank.join()
