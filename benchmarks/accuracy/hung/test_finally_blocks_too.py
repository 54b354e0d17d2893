"""The interrupted test blocks again in its `finally`."""

import queue
import threading

import marks

CASE = {
    "command": "python -m pytest -q {file}",
    "causes": ["no-progress"],
    "test": "test_a",
    "finished": 1,
}


def test_a():
    q = queue.Queue()
    t = threading.Thread(target=q.get, daemon=True)
    t.start()
    marks.culprit()
    try:
        threading.Event().wait()
    finally:
        t.join()


def test_b():
    marks.finished()
