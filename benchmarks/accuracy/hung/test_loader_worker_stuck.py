"""A DataLoader worker blocks in a plain pytest, whose next test must still run."""

import threading

import marks
import torch

CASE = {
    "command": "python -m pytest -q {file}",
    "causes": ["no-progress"],
    "test": "test_a",
    "finished": 1,
}


class D(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, i):
        if i == 0:
            marks.culprit()
            threading.Event().wait()
        return i


def test_a():
    list(torch.utils.data.DataLoader(D(), num_workers=2))


def test_b():
    marks.finished()
