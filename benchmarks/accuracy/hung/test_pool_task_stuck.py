"""A task blocks inside `with Pool()`, whose cleanup must not block in turn."""

import multiprocessing
import threading

import marks

CASE = {
    "command": "python -m pytest -q {file}",
    "causes": ["no-progress"],
    "test": "test_a",
    "finished": 1,
}


def task(_):
    marks.culprit()
    threading.Event().wait()


def test_a():
    with multiprocessing.Pool(2) as p:
        p.map(task, [1])


def test_b():
    marks.finished()
