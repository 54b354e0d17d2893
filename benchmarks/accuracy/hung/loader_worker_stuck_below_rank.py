"""A DataLoader worker of rank 0 blocks, and rank 1 waits for it (pytorch/pytorch#87995)."""

import threading

import marks

CASE = {"causes": ["collective-wait"], "mentions": "below rank 0"}


class Samples:
    def __init__(self, rank):
        self.rank = rank

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if (self.rank, index) == (0, 5):
            marks.culprit()
            threading.Event().wait()
        return float(index)


def body(rank):
    import torch.distributed as dist
    from torch.utils.data import DataLoader

    dist.init_process_group("gloo")
    for batch in DataLoader(Samples(rank), num_workers=2, multiprocessing_context="fork"):
        if batch == 5:
            marks.waiter(rank)
        dist.all_reduce(batch)


if __name__ == "__main__":
    marks.run_ranks(body, 2)
