"""Rank 0 never sets the key that rank 1 waits for."""

import torch.distributed as dist
from marks import mark, stay

dist.init_process_group("gloo")
if dist.get_rank() == 0:
    stay("rank0")
mark("rank1")
dist.distributed_c10d._get_default_store().get("never")
