"""It spins in a stand-in for CUDA, which the test has built."""

import gpu
import marks

CASE = {"causes": ["device-wait"], "mentions": "cudaStreamSynchronize", "shows": ["libcudart.so"]}

wait = gpu.load()["cudaStream" + "Synchronize"]
marks.culprit()
wait(-1)
