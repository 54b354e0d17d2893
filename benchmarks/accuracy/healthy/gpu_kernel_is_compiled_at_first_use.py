"""The driver compiles a kernel for a long time, inside a call that otherwise waits."""

import ctypes

import gpu
import marks

CASE = {"finished": 1}

gpu.build()
gpu.compile_library(gpu.COMPUTE, "libnvidia-ptxjitcompiler.so.1")
gpu.load().cuModuleLoadData(ctypes.CDLL("./libnvidia-ptxjitcompiler.so.1").compute, 14_000)
marks.finished()
