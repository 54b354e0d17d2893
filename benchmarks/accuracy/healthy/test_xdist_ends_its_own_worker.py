"""A test leaves a thread that blocks its worker's exit. xdist kills the worker after 10 s."""

import threading

import marks

CASE = {"command": "pytest -n 1 {file}", "finished": 1}


def test_leaves_a_thread():
    threading.Thread(target=threading.Event().wait).start()
    marks.finished()
