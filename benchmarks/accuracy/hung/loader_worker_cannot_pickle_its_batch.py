"""A loader's worker is idle, but the thread that sends its batch is stuck in the user's code."""

import threading

import marks
from torch.utils.data import DataLoader

CASE = {"causes": ["no-progress"]}


class Sample:
    def __reduce__(self):
        marks.culprit()
        threading.Event().wait()


marks.waiter()
next(iter(DataLoader([Sample()], batch_size=None, num_workers=1)))
