"""A child has finished, and cannot give its proxy back to the manager."""

import multiprocessing
import os
import signal
from multiprocessing.managers import BaseManager

import marks

CASE = {"causes": ["stopped"]}


class Leases:
    def keeper(self):
        marks.culprit()
        return os.getpid()


def work(leases):
    os.kill(leases.keeper(), signal.SIGSTOP)


BaseManager.register("Leases", Leases)
with BaseManager() as manager:
    leases = manager.Leases()
    child = multiprocessing.get_context("fork").Process(target=work, args=(leases,))
    child.start()
    marks.waiter()
    child.join()
