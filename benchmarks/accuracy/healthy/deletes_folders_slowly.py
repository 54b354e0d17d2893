"""Each turn touches one folder several times, and names its files only relative to it."""

import os
import shutil
import time

import marks

CASE = {"finished": 1}

for i in range(48):
    os.makedirs(f"runs/{i}")
    open(f"runs/{i}/log", "w").close()
for name in os.listdir("runs"):
    shutil.rmtree(f"runs/{name}")
    time.sleep(0.25)
marks.finished()
