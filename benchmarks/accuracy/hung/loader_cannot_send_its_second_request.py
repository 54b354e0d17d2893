"""The first epoch's worker has exited as it should. Now the loader's own thread is stuck."""

import threading

import marks
from torch.utils.data import DataLoader

CASE = {"causes": ["no-progress"]}


class Index:
    def __reduce__(self):
        marks.culprit()
        threading.Event().wait()


class Slow:
    def __getitem__(self, index):
        marks.compute(2)
        return index


for indexes in ([0], [Index()]):
    list(DataLoader(Slow(), batch_size=None, sampler=indexes, num_workers=1))
