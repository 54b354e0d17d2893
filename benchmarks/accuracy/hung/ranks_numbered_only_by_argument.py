"""Nothing names the rank: it is the first argument, and the culprit blocks after the rendezvous."""

import multiprocessing
import queue

import marks

CASE = {"causes": ["collective-wait"]}


def work(n, address):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", init_method=address, rank=n, world_size=2)
    if n == 1:
        marks.culprit(n)
        queue.SimpleQueue().get()
    marks.waiter(n)
    dist.all_reduce(torch.ones(2), async_op=True).wait()


if __name__ == "__main__":
    address = f"tcp://127.0.0.1:{marks.free_port()}"
    for n in (1, 0):
        multiprocessing.Process(target=work, args=(n, address)).start()
