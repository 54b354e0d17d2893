"""A wait for the pool's workers is no wait for the tracker, whose own child keeps writing."""

import multiprocessing
import subprocess
import sys
import threading

import marks

CASE = {"causes": ["no-progress"]}
MEASURE = """
import itertools, time
for reading in itertools.count():
    open(f"reading-{reading}", "w").write("0.5")
    time.sleep(0.3)
"""


def task():
    marks.culprit()
    threading.Event().wait()


script = '"$0" -c "$1"; exit'
subprocess.Popen(["/opt/wandb-core", "-c", script, sys.executable, MEASURE], executable="sh")
with multiprocessing.get_context("fork").Pool(1) as pool:
    marks.waiter()
    pool.apply(task)
