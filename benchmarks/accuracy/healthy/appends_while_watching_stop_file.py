"""Each new line of progress happens to speak of waiting."""

import os
import time

import marks

CASE = {"finished": 1}

for i in range(30):
    if os.path.exists("stop"):
        break
    print(f"batch {i} sent, waiting for the rate limit", flush=True)
    time.sleep(0.4)
marks.finished()
