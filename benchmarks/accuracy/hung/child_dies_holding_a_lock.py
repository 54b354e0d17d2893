"""A child is killed while it holds a multiprocessing lock."""

import multiprocessing
import os
import signal

import marks

CASE = {"causes": ["lock-wait"], "mentions": "SIGKILL"}


def crash(lock):
    with lock:
        marks.compute(2)
        marks.dying_culprit()
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    lock = multiprocessing.Lock()
    child = multiprocessing.Process(target=crash, args=(lock,))
    child.start()
    child.join()
    marks.waiter()
    lock.acquire()
