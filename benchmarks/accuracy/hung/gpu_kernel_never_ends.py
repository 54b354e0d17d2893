"""No ranks: a thread waits for an endless kernel, and the main one for that thread's result."""

import queue
import threading

import gpu
import marks

CASE = {"causes": ["device-wait"], "mentions": "cudaStreamSynchronize"}


def infer():
    marks.culprit()
    results.put(cuda.cudaStreamSynchronize(-1))


gpu.build()
cuda, results = gpu.load(), queue.Queue()
threading.Thread(target=infer).start()
results.get()
