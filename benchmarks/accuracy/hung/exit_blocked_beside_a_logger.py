"""A daemon thread logs, while the thread that blocks the exit waits on a queue."""

import queue
import threading
import time

import marks

CASE = {"causes": ["exit-blocked"], "mentions": "writer"}


def log():
    while True:
        print("alive", flush=True)
        time.sleep(0.2)


threading.Thread(target=log, daemon=True).start()
threading.Thread(target=lambda: queue.Queue().get(), name="writer").start()
marks.culprit()
