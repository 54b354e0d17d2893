"""Two gloo ranks agree once. Then rank 0 enters a collective that rank 1 never does."""

import os
import threading

import torch
import torch.distributed as dist

import hangwatch

hangwatch.torch.enable()
hangwatch.torch.enable()
if (child := os.fork()) == 0:
    # An ordinary exit, with every destructor, in a child that lacks the server's threads.
    raise SystemExit
assert os.waitpid(child, 0)[1] == 0

rank = int(os.fork() == 0)
hangwatch.torch.enable()
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
for _ in range(60):
    dist.all_reduce(torch.ones(2))
if rank == 1:
    dist.send(torch.ones(1), 0)
    os.write(1, b"%d\n" % os.getpid())
    threading.Event().wait()
dist.recv(torch.ones(1), 1)
dist.broadcast(torch.ones(3, 4, dtype=torch.float64), 1)
