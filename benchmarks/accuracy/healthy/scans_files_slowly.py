"""A paced loop that only looks at files, but at new ones each time."""

import os
import time

import marks

CASE = {"finished": 1}

os.mkdir("d")
for i in range(48):
    open(f"d/{i}", "w").close()


def scan():
    for name in os.listdir("d"):
        os.stat(f"d/{name}")
        time.sleep(0.25)


scan()
marks.finished()
