"""Rank 1's autograd thread spins in a launch, and has no Python in it for py-spy to find."""

import threading

import gpu
import marks

CASE = {"causes": ["device-wait"], "mentions": "cudaLaunchKernel"}


def body(rank):
    cuda = gpu.load()
    if rank == 0:
        marks.culprit(rank)
        threading.Event().wait()
    marks.waiter(rank)
    cuda.backward(None)


if __name__ == "__main__":
    gpu.build()
    marks.run_ranks(body, 2)
