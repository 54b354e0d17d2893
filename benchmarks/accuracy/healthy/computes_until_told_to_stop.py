"""Its exit test only asks, as a poll's does, but each turn does work in plain Python."""

import multiprocessing
import threading

import marks

CASE = {"finished": 1}

stop, state = multiprocessing.Event(), 1
threading.Timer(12, stop.set).start()
while not stop.is_set():
    state = (state * 48271 + 11) % 2147483647
marks.finished()
