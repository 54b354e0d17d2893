"""The job is stopped for three stall timeouts, as by Ctrl-Z, and then goes on."""

import os
import signal
import time

import marks

CASE = {"finished": 1}

job = os.getpid()
if os.fork() == 0:
    os.kill(job, signal.SIGSTOP)
    time.sleep(15)
    os.kill(job, signal.SIGCONT)
    os._exit(0)
os.wait()
marks.finished()
