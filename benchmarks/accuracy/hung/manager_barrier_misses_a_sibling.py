"""The parent joins a child that waits at a manager's barrier. A later child never gets there."""

import multiprocessing
import threading

import marks

CASE = {"causes": ["no-progress"]}


def work(number):
    if number == 2:
        marks.culprit()
        threading.Event().wait()
    marks.waiter()
    barrier.wait()


context = multiprocessing.get_context("fork")
with context.Manager() as manager:
    barrier = manager.Barrier(4)
    workers = [context.Process(target=work, args=(number,)) for number in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
