"""Rank 0 is in a kernel that never ends, and rank 1 waits for it in a barrier."""

import gpu
import marks

CASE = {"causes": ["device-wait"]}


def body(rank):
    import torch.distributed as dist

    dist.init_process_group("gloo")
    cuda = gpu.load()
    if rank == 0:
        marks.culprit(0)
        cuda.cudaStreamSynchronize(-1)
    marks.waiter(rank)
    dist.barrier()


if __name__ == "__main__":
    gpu.build()
    marks.run_ranks(body, 2)
