"""Rank 1 raises. Its interpreter finishes, and it sits in MPI_Finalize while rank 0 waits."""

import marks
from mpi4py import MPI

CASE = {
    "command": "mpiexec -n 2 python {file}",
    "causes": ["collective-wait"],
    "mentions": "MPI_Finalize",
}

world = MPI.COMM_WORLD
world.barrier()
if world.rank == 1:
    marks.dying_culprit(1)
    raise ValueError("no such shard")
marks.waiter(0)
world.gather(1)
