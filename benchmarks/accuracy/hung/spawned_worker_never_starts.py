"""Results come by callback, and the only worker is stuck while it imports the program."""

import multiprocessing
import queue
import threading
from concurrent.futures import ProcessPoolExecutor

import marks

CASE = {"causes": ["no-progress"]}

if __name__ == "__main__":
    results = queue.Queue()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(abs, -1).add_done_callback(results.put)
        marks.waiter()
        results.get()
else:
    marks.culprit()
    threading.Event().wait()
