"""A rank that gets its number as an argument crashes before any stack of it is read."""

import multiprocessing

import marks

CASE = {"causes": ["store-wait"], "mentions": "MemoryError"}


def work(rank, address):
    if rank == 1:
        marks.compute(2)
        marks.dying_culprit(rank)
        raise MemoryError("no room for the model")
    import torch.distributed as dist

    marks.waiter(rank)
    dist.init_process_group("gloo", init_method=address, rank=rank, world_size=2)


if __name__ == "__main__":
    address = f"tcp://127.0.0.1:{marks.free_port()}"
    for rank in range(2):
        multiprocessing.get_context("spawn").Process(target=work, args=(rank, address)).start()
