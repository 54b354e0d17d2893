"""A test's threads deadlock, and then keep pytest from exiting. That is one hang."""

import threading
import time

import marks

CASE = {
    "command": "python -m pytest -q {file}",
    "causes": ["deadlock"],
    "test": "test_a",
    "finished": 1,
}


def test_a():
    a, b = threading.Lock(), threading.Lock()

    def go(x, y):
        with x:
            time.sleep(0.2)
            with y:
                pass

    ts = [threading.Thread(target=go, args=p) for p in ((a, b), (b, a))]
    marks.culprit()
    for t in ts:
        t.start()
    for t in ts:
        t.join()


def test_b():
    marks.finished()
