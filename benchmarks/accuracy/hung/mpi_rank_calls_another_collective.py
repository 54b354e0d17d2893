"""Rank 2 waits in a barrier while the others reduce."""

import marks
from mpi4py import MPI

CASE = {"command": "mpiexec -n 3 python {file}", "causes": ["collective-mismatch"]}

world = MPI.COMM_WORLD
world.allreduce(0)
if world.rank == 2:
    marks.culprit(2)
    world.barrier()
marks.waiter(world.rank)
world.allreduce(1)
