"""Each turn looks at one more source file, and at the same forty others."""

import os
import time

import marks

CASE = {"finished": 1}

for i in range(48):
    if any(os.path.exists(f"stop/{rank}") for rank in range(40)):
        break
    os.path.exists(f"src/{i}.py")
    time.sleep(0.25)
marks.finished()
