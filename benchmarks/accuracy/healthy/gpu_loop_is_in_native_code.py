"""One call from Python runs a whole solver, which is mostly waiting for its GPU."""

import ctypes

import gpu
import marks

CASE = {"finished": 1}
SOLVER = """
extern "C" int cudaStreamSynchronize(int), cudaLaunchKernel(int);
extern "C" void solve() {
    for (int step = 0; step < 300; step++) {
        cudaLaunchKernel(15);
        cudaStreamSynchronize(20);
        cudaStreamSynchronize(15);
    }
}"""

gpu.build()
gpu.load()
gpu.compile_library(SOLVER, "libsolver.so")
ctypes.CDLL("./libsolver.so").solve()
marks.finished()
