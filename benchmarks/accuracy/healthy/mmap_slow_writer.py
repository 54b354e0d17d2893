"""Writes through a mapping show in no counter."""

import mmap
import time

import marks

CASE = {"finished": 1}

with open("data", "wb") as f:
    f.truncate(1 << 26)
with open("data", "r+b") as f, mmap.mmap(f.fileno(), 0) as m:
    for i in range(48):
        m[i << 16 : (i + 1) << 16] = b"x" * (1 << 16)
        m.flush()
        time.sleep(0.25)
marks.finished()
