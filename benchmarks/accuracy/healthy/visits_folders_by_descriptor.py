"""The name that it looks up is always the same; the folder behind the descriptor is not."""

import os
import time

import marks

CASE = {"finished": 1}

folders = []
for i in range(48):
    os.makedirs(f"shards/{i}/index")
    folders.append(os.open(f"shards/{i}", os.O_RDONLY))
for folder in folders:
    os.stat("index", dir_fd=folder)
    time.sleep(0.25)
marks.finished()
