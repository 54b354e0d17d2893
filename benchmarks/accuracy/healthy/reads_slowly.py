"""A loop reads one small record after another, and sleeps between them."""

import os
import pathlib
import time

import marks

CASE = {"finished": 1}

pathlib.Path("records").write_bytes(bytes(600))
with open("records", "rb", buffering=0) as records:
    while records.read(10) and not os.path.exists("stop"):
        time.sleep(0.2)
marks.finished()
