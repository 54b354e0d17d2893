"""A paced loop that changes only the modes of files."""

import os
import time

import marks

CASE = {"finished": 1}

os.mkdir("d")
for i in range(48):
    open(f"d/{i}", "w").close()
for name in os.listdir("d"):
    os.chmod(f"d/{name}", 0o600)
    time.sleep(0.25)
marks.finished()
