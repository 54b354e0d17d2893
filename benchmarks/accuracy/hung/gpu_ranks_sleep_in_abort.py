"""Every rank sleeps in ncclCommAbort, beside its proxy thread."""

import gpu
import marks

CASE = {"causes": ["device-wait"], "mentions": "NCCL"}


def body(rank):
    cuda = gpu.load()
    cuda.start_proxy_thread()
    marks.waiter(rank)
    cuda.ncclCommAbort()


if __name__ == "__main__":
    gpu.build()
    marks.run_ranks(body, 2)
