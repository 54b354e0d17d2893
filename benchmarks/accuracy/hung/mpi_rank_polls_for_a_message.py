"""Rank 0 counts its probes for a message that the blocked rank 1 never sends."""

import threading

import marks
from mpi4py import MPI

CASE = {"command": "mpiexec -n 2 python {file}", "causes": ["collective-wait"]}

world, probes = MPI.COMM_WORLD, 0
if world.rank == 1:
    marks.culprit(1)
    threading.Event().wait()
marks.waiter(0)
while not world.iprobe(source=1):
    probes += 1
