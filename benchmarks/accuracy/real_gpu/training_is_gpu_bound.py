"""Healthy and silent, with the CPU waiting for the GPU nearly all of the time."""

import time

import marks
import torch

CASE = {"finished": 1}

model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, device="cuda") for _ in range(8)))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
batch = torch.randn(8192, 4096, device="cuda")
end = time.monotonic() + 20
while time.monotonic() < end:
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    loss.item()
marks.finished()
