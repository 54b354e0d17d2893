"""A loop polls a path that is in no variable or source line, so only its system calls show it."""

import os
import time

import marks

CASE = {"causes": ["no-progress"], "mentions": "server-42.ready"}

marks.culprit()
while not os.path.exists(f"server-{6 * 7}.ready"):
    time.sleep(0.05)
