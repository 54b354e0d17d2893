"""The main thread joins one that only sleeps and reports."""

import threading
import time

import marks

CASE = {"finished": 1}


def upload():
    for part in range(12):
        time.sleep(1)
        print(f"part {part} is uploaded", flush=True)


thread = threading.Thread(target=upload, daemon=True)
thread.start()
thread.join()
marks.finished()
