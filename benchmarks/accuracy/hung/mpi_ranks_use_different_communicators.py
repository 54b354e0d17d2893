"""Both ranks wait in one line, but not on the same communicator."""

import marks
from mpi4py import MPI

CASE = {"command": "mpiexec -n 2 python {file}", "causes": ["collective-wait"]}

communicators = [MPI.COMM_WORLD, MPI.COMM_WORLD.Dup()]
marks.waiter(MPI.COMM_WORLD.rank)
communicators[MPI.COMM_WORLD.rank].Barrier()
