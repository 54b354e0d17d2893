"""Rank 1 never joins the second all_reduce."""

import threading

import torch
import torch.distributed as dist

import hangwatch

hangwatch.torch.enable()
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(4))
if dist.get_rank() == 1:
    threading.Event().wait()  # the culprit's line
dist.all_reduce(torch.ones(4))
