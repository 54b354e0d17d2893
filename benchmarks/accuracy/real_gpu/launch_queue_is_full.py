"""Nothing synchronises, but the launches behind an endless kernel fill the driver's queue."""

import marks
import torch

CASE = {"causes": ["device-wait"]}

weights = torch.ones(8, device="cuda").add_(1)
torch.cuda._sleep(1 << 60)
marks.culprit()
for _ in range(10**7):
    weights.add_(1)
