"""Each rank stays in one call from Python, in which they take turns to compute and to wait."""

import ctypes

import gpu
import marks
from mpi4py import MPI

CASE = {"command": "mpiexec -n 2 python {file}", "finished": 2}
SOLVER = """
extern "C" void solve(int (*barrier)(long), long world, int rank) {
    for (int step = 0; step < 6; step++) {
        if (step % 2 == rank) compute(2500);
        barrier(world);
    }
}"""

world = MPI.COMM_WORLD
gpu.compile_library(gpu.COMPUTE + SOLVER, library := f"./libsolver{world.rank}.so")
barrier = ctypes.CDLL(MPI.__file__).MPI_Barrier
ctypes.CDLL(library).solve(barrier, ctypes.c_long(world.handle), world.rank)
marks.finished()
