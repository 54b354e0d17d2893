"""Polls for one file for a while, takes it away, and then polls for the next."""

import os
import threading
import time

import marks

CASE = {"finished": 1, "stall_timeout": 8}


def deliver():
    for i in range(3):
        time.sleep(7)
        os.mkdir(f"batch{i}")


threading.Thread(target=deliver, daemon=True).start()
for i in range(3):
    while not os.path.exists(f"batch{i}"):
        time.sleep(0.1)
    os.rmdir(f"batch{i}")
marks.finished()
