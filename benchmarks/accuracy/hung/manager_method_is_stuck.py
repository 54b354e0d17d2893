"""A manager's main thread is idle as ever, while the call that it serves never returns."""

import queue
from multiprocessing.managers import BaseManager

import marks

CASE = {"causes": ["no-progress"]}


class Leases:
    def take(self):
        marks.culprit()
        return queue.Queue().get()


BaseManager.register("Leases", Leases)
with BaseManager() as manager:
    marks.waiter()
    manager.Leases().take()
