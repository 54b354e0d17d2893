"""A paced loop that finds none of the files it looks for, but looks for each only once."""

import os
import time

import marks

CASE = {"finished": 1}

for i in range(48):
    os.path.exists(f"cache/{i}")
    time.sleep(0.25)
marks.finished()
