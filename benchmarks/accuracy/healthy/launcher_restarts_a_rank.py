"""Rank 0 crashes, and its launcher starts it again after a pause."""

import multiprocessing
import os
import time

import marks

CASE = {"stall_timeout": 45, "finished": 2}


def body(rank):
    import torch.distributed as dist

    if rank == 0 and not os.path.exists("crashed"):
        os.mkdir("crashed")
        os._exit(1)
    dist.init_process_group("gloo")
    marks.finished()
    dist.barrier()
    dist.destroy_process_group()


def start(rank, port):
    process = multiprocessing.Process(target=marks.enter_rank, args=(body, rank, 2, port))
    process.start()
    return process


if __name__ == "__main__":
    port = marks.free_port()
    first, second = start(0, port), start(1, port)
    first.join()
    time.sleep(16)
    start(0, port).join()
    second.join()
