"""A helper thread is to set an event once its task is done, and the task's worker has died."""

import multiprocessing
import os
import signal
import threading
import time

import marks

CASE = {"causes": ["lost-worker"]}


def task():
    time.sleep(2)
    marks.dying_culprit()
    os.kill(os.getpid(), signal.SIGKILL)


def run(pool, done):
    pool.apply(task)
    done.set()


if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        done = threading.Event()
        threading.Thread(target=run, args=(pool, done), daemon=True).start()
        marks.waiter()
        done.wait()
