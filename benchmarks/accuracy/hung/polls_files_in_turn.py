"""It sleeps after each file, so that a short look sees only some of them."""

import itertools
import os
import time

import marks

CASE = {"causes": ["no-progress"], "mentions": "status"}

os.mkdir("status")
for i in range(12):
    open(f"status/{i}", "w").close()
marks.culprit()
for i in itertools.cycle(range(12)):
    if os.path.getsize(f"status/{i}"):
        break
    time.sleep(0.07)
