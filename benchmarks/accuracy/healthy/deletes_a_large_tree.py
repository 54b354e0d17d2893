"""Each deletion waits for the disk, as when pytest clears its old temporary folders."""

import os
import shutil
import time

import marks

CASE = {"finished": 1}

for folder in range(400):
    os.makedirs(f"tree/{folder}")
    for name in range(150):
        with open(f"tree/{folder}/{name}", "w") as file:
            file.write("data")
top = os.open("tree", os.O_RDONLY)
os.sync()
end = time.monotonic() + 12
for folder in os.listdir("tree"):
    if time.monotonic() < end:
        shutil.rmtree(f"tree/{folder}")
        os.fsync(top)
marks.finished()
