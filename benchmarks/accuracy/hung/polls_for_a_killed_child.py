"""The parent polls a shared count, and the child that was to raise it has been killed."""

import multiprocessing
import os
import signal
import time

import marks

CASE = {"causes": ["no-progress"]}


def work():
    marks.compute(3)
    marks.dying_culprit()
    os.kill(os.getpid(), signal.SIGKILL)


done = multiprocessing.RawValue("i")
multiprocessing.get_context("fork").Process(target=work).start()
marks.waiter()
while not done.value:
    time.sleep(0.1)
