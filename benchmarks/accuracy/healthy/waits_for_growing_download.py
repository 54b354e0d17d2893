"""A detached process writes the file whose size the job polls."""

import os
import subprocess
import time

import marks

CASE = {"finished": 1}

subprocess.run(
    [
        "setsid",
        "-f",
        "sh",
        "-c",
        "sleep .3; for i in $(seq 24); do head -c 100000 /dev/zero >> blob; sleep .5; done",
    ],
    check=True,
)
while not os.path.exists("blob") or os.path.getsize("blob") < 2400000:
    time.sleep(0.2)
marks.finished()
