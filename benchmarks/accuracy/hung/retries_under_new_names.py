"""It waits for a volume by making a temporary file there, so that each try has another name."""

import contextlib
import tempfile
import time

import marks

CASE = {"causes": ["no-progress"], "mentions": "volume"}

marks.culprit()
while True:
    with contextlib.suppress(FileNotFoundError), tempfile.NamedTemporaryFile(dir="volume"):
        break
    time.sleep(0.5)
