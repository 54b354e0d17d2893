"""A script detaches a helper, which leaves its tree and session, and polls for its result."""

import os
import subprocess
import sys
import time

import marks

CASE = {"finished": 1}

HELPER = "import marks; marks.compute(11); open('answer', 'w')"

time.sleep(2)
subprocess.run(["setsid", "--fork", sys.executable, "-c", HELPER], check=True)
while not os.path.exists("answer"):
    time.sleep(0.2)
marks.finished()
