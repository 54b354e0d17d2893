"""A background logger keeps the disk busy while the main thread waits for ever."""

import os
import threading
import time

import marks

CASE = {"causes": ["no-progress"]}


def log():
    with open("log", "wb", buffering=0) as file:
        while True:
            file.write(b"alive\n")
            os.fsync(file.fileno())
            time.sleep(0.002)


threading.Thread(target=log, daemon=True).start()
marks.culprit()
threading.Event().wait()
