"""The first process is rank 0 and starts rank 1 through a shell, which waits for a stuck tool."""

import os
import subprocess
import sys
import time

import marks

CASE = {"causes": ["collective-wait"], "mentions": "below rank 1"}

if sys.argv[1:] == ["tool"]:
    marks.culprit()
    time.sleep(100_000)
if "RANK" not in os.environ:
    port = str(marks.free_port())
    os.environ.update(RANK="0", WORLD_SIZE="2", MASTER_ADDR="localhost", MASTER_PORT=port)
    command = f"{sys.executable} {__file__}; exit $?"
    subprocess.Popen(command, shell=True, env=os.environ | {"RANK": "1"})


def train():
    import torch.distributed as dist

    dist.init_process_group("gloo")
    marks.waiter(dist.get_rank())
    if dist.get_rank() == 1:
        subprocess.run([sys.executable, __file__, "tool"], check=True, timeout=50_000)
    dist.barrier()


train()
