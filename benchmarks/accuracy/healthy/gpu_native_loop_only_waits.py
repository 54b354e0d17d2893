"""A native solver spends all its time in one wait, which returns ten times a second."""

import ctypes

import gpu
import marks

CASE = {"finished": 1}
SOLVER = """
extern "C" void solve(int (*synchronize)(int)) {
    for (int step = 0; step < 140; step++) synchronize(100);
}"""

gpu.build()
gpu.compile_library(SOLVER, "./libsolver.so")
ctypes.CDLL("./libsolver.so").solve(gpu.load().cudaStreamSynchronize)
marks.finished()
