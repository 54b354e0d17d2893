"""Each turn visits the same parent folders and stop file, and one new file twice."""

import time
from pathlib import Path

import marks

CASE = {"finished": 1}

folder = Path("data/set/train/images")
folder.mkdir(parents=True)
for i in range(48):
    (folder / str(i)).touch()
for path in list(folder.iterdir()):
    if Path("stop").exists() or not path.resolve().is_file():
        break
    time.sleep(0.25)
else:
    marks.finished()
