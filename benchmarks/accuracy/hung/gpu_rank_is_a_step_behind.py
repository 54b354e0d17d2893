"""Two ranks spin on one line. Rank 1 is in an earlier turn, of a loop over its own share."""

import gpu
import marks

CASE = {"causes": ["device-wait"], "mentions": "2 turns of a loop behind"}


def body(rank):
    cuda = gpu.load()
    for sample in range(rank, 101, 2):
        is_stuck = sample == (10, 7)[rank]
        if is_stuck:
            (marks.waiter, marks.culprit)[rank](rank)
        cuda.cudaStreamSynchronize(-1 if is_stuck else 100)


if __name__ == "__main__":
    gpu.build()
    marks.run_ranks(body, 2)
