"""Each pause is long enough to pass for one sleep, but the loop goes round."""

import time

import marks

CASE = {"causes": ["no-progress"]}
state = {"phase": "failed"}

marks.culprit()
while state["phase"] != "ready":
    time.sleep(1.5)
