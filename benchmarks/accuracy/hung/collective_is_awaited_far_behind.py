"""Rank 1 skips a collective. The others start a hundred more before they wait, on another line."""

import threading

import marks

CASE = {
    "causes": ["collective-wait"],
    "mentions": "rank 1 did not enter collective #4 of the default group (all_reduce at .py:21)",
}


def body(rank):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    works = []
    for step in range(100):
        if (rank, step) != (1, 3):
            works.append(dist.all_reduce(torch.ones(2), async_op=True))
        else:
            marks.culprit(rank)
            threading.Event().wait()
    marks.waiter(rank)
    works[-1].wait()


if __name__ == "__main__":
    marks.run_ranks(body, 2)
