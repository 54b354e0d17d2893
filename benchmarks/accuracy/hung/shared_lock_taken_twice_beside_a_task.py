"""The wait has an exact cause, which a guess at the executor's thread must not displace."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import marks

CASE = {"causes": ["lock-wait"]}
stop, lock = threading.Event(), multiprocessing.Lock()

ThreadPoolExecutor(1).submit(stop.wait)
lock.acquire()
marks.culprit()
with lock:
    stop.set()
