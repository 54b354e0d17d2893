"""All ranks spin in one helper, which rank 2 has called from elsewhere."""

import gpu
import marks

CASE = {"causes": ["device-wait"], "mentions": "rank 2 from validate()"}


def mean(cuda):
    cuda.cudaStreamSynchronize(-1)


def train(cuda, rank):
    marks.waiter(rank)
    mean(cuda)


def validate(cuda, rank):
    marks.culprit(rank)
    mean(cuda)


def body(rank):
    (validate if rank == 2 else train)(gpu.load(), rank)


if __name__ == "__main__":
    gpu.build()
    marks.run_ranks(body, 3)
