"""`put` waits for a lock between threads, which the queue's own thread holds as it is stuck."""

import multiprocessing
import queue
import threading

import marks

CASE = {"causes": ["no-progress", "lock-wait"]}
items, is_held = multiprocessing.Queue(), threading.Event()


class Item:
    def __reduce__(self):
        items._notempty.acquire()
        is_held.set()
        marks.culprit()
        queue.Queue().get()


items.put(Item())
is_held.wait()
items.put(None)
