"""A lock file that is named after what it guards was left behind by a killed download."""

import time
from pathlib import Path

import marks

CASE = {"causes": ["stale-lock"], "mentions": "weights"}
guard = Path("downloading/weights")
guard.parent.mkdir()
guard.touch()

marks.culprit()
while True:
    guard.parent.mkdir(exist_ok=True)
    try:
        guard.touch(exist_ok=False)
        break
    except FileExistsError:
        time.sleep(0.3)
