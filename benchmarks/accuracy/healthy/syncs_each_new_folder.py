"""All its time goes to waiting for the disk, with no read, write or sleep."""

import os
import time

import marks

CASE = {"finished": 1}

top, end, count = os.open(".", os.O_RDONLY), time.monotonic() + 12, 0
while time.monotonic() < end:
    os.mkdir(f"shard{count}")
    os.fsync(top)
    os.rmdir(f"shard{count}")
    count += 1
marks.finished()
