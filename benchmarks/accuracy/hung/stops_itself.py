"""The only process stops itself, so nobody is there to continue it."""

import os
import signal

import marks

CASE = {"causes": ["stopped"]}

marks.culprit()
os.kill(os.getpid(), signal.SIGSTOP)
