"""A loop that changes one file after another, and reads and writes nothing."""

import os
import time

import marks

CASE = {"finished": 1}

os.mkdir("d")
for i in range(48):
    open(f"d/{i}", "w").close()
for name in os.listdir("d"):
    os.rename(f"d/{name}", f"d/{name}.done")
    time.sleep(0.25)
marks.finished()
