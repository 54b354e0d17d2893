"""The test passes, but leaves a thread that waits for an endless kernel, so pytest cannot exit."""

import threading

import gpu
import marks

CASE = {"causes": ["device-wait"], "command": "python -m pytest -q {file}", "finished": 1}


def infer(cuda):
    marks.culprit()
    cuda.cudaStreamSynchronize(-1)


def test_starts_inference():
    gpu.build()
    threading.Thread(target=infer, args=(gpu.load(),)).start()
    marks.finished()
