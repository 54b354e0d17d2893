"""Each poll reads as much as a download would, and it is always the same."""

import json
import time
from pathlib import Path

import marks

CASE = {"causes": ["no-progress"], "mentions": "status.json", "within": 20}

status = Path("status.json")
status.write_text(json.dumps({"state": "running", "shards": list(range(9000))}))
marks.culprit()
while json.loads(status.read_text())["state"] != "done":
    time.sleep(0.5)
