"""Rank 1 is blocked. Rank 0 waits for it to open a file, as parallel HDF5 does."""

import queue

import marks
from mpi4py import MPI

CASE = {
    "command": "mpiexec -n 2 python {file}",
    "causes": ["collective-wait"],
    "mentions": "MPI_File_open",
}

world = MPI.COMM_WORLD
if world.rank == 1:
    marks.culprit(1)
    queue.Queue().get()
marks.waiter(0)
MPI.File.Open(world, "out.bin", MPI.MODE_CREATE | MPI.MODE_WRONLY)
