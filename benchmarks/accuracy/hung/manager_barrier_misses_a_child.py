"""The parent and one child wait at a manager's barrier. The other child never gets there."""

import multiprocessing
import threading

import marks

CASE = {"causes": ["no-progress"]}


def get_stuck():
    marks.culprit()
    threading.Event().wait()


context = multiprocessing.get_context("fork")
with context.Manager() as manager:
    barrier = manager.Barrier(3)
    for target in (barrier.wait, get_stuck):
        context.Process(target=target).start()
    marks.waiter()
    barrier.wait()
