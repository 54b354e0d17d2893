"""A loop reads a status file that never changes. Reading is not always progress."""

import pathlib
import time

import marks

CASE = {"causes": ["no-progress"], "mentions": "job.status"}

status = pathlib.Path("job.status")
status.write_text("pending")
marks.culprit()
while status.read_text() != "done":
    time.sleep(0.1)
