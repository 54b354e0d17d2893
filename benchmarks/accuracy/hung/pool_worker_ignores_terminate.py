"""A pool's worker inherits a handler for SIGTERM, so closing the pool waits for it for ever."""

import multiprocessing
import signal
import time

import marks

CASE = {"causes": ["no-progress"]}
context = multiprocessing.get_context("fork")
started = context.Event()


def work():
    marks.culprit()
    started.set()
    time.sleep(2)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: None)
    with context.Pool(1) as pool:
        pool.apply_async(work)
        started.wait()
        marks.waiter()
