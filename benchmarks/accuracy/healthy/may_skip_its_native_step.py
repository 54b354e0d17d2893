"""The loop has a way round that does nothing, and never takes it. Its state is all native."""

import hashlib
import threading

import marks

CASE = {"finished": 1}

state, block, stop, paused = hashlib.sha256(), bytes(1 << 16), threading.Event(), False
threading.Timer(12, stop.set).start()
while not stop.is_set():
    if paused:
        continue
    state.update(block)
marks.finished()
