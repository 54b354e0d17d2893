"""The parent never stays on one line for long, and by the verdict the death is old."""

import multiprocessing
import os
import signal
import time

import marks

CASE = {"causes": ["no-progress"], "stall_timeout": 15, "within": 22}


def work():
    marks.compute(3)
    marks.dying_culprit()
    os.kill(os.getpid(), signal.SIGKILL)


def pause():
    time.sleep(0.3)


done = multiprocessing.RawValue("i")
multiprocessing.get_context("fork").Process(target=work).start()
marks.waiter()
while not done.value:
    pause()
    pause()
