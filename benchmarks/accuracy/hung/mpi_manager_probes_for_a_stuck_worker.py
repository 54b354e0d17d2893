"""The manager probes inside its loop, worker 1 idles, and worker 2 is blocked inside its own."""

import threading
import time

import marks
from mpi4py import MPI

CASE = {"command": "mpiexec -n 3 python {file}", "causes": ["collective-wait"]}

world, results = MPI.COMM_WORLD, []
while world.rank == 2 and not world.iprobe(source=0):
    marks.culprit(2)
    threading.Event().wait()
marks.waiter(world.rank)
if world.rank == 1:
    world.recv(source=0)
while len(results) < 2:
    if world.iprobe():
        results.append(world.recv())
    time.sleep(0.02)
