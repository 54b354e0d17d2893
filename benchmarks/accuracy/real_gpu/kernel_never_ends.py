"""One process waits for the result of a kernel that runs for years."""

import marks
import torch

CASE = {"causes": ["device-wait"]}

loss = torch.ones(8, device="cuda")
loss.sum().item()  # Loading a kernel for the first time would wait as well.
torch.cuda._sleep(1 << 60)
marks.culprit()
loss.sum().item()
