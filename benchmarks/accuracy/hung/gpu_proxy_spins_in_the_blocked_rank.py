"""Each rank has an operation in flight, so an unnamed thread spins in the blocked one too."""

import queue

import gpu
import marks

CASE = {"causes": ["device-wait"]}


def body(rank):
    cuda = gpu.load()
    cuda.start_proxy_thread()
    if rank == 0:
        marks.culprit(rank)
        queue.Queue().get()
    marks.waiter(rank)
    cuda.cudaLaunchKernel(-1)


if __name__ == "__main__":
    gpu.build()
    marks.run_ranks(body, 2)
