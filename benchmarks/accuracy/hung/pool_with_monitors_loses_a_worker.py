"""Each worker runs a monitor in an executor. That is no task under way: one worker has died."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import marks

CASE = {"causes": ["lost-worker"]}
stop = threading.Event()


def monitor():
    while not stop.wait(5):
        pass


def start_monitor():
    ThreadPoolExecutor(1).submit(monitor)


def task():
    marks.compute(2)
    marks.dying_culprit()
    os.kill(os.getpid(), signal.SIGKILL)


with multiprocessing.get_context("fork").Pool(2, start_monitor) as pool:
    marks.waiter()
    pool.apply(task)
