"""The background job is the work, and the command in the foreground only waits for its file."""

import subprocess
import sys

import marks

CASE = {"finished": 1}
SCRIPT = """
(for part in $(seq 12); do echo "fetched part $part"; sleep 1; done; touch fetched) &
"$@"
"""
POLLS = "import os, time\nwhile not os.path.exists('fetched'): time.sleep(0.2)"

subprocess.run(["bash", "-c", SCRIPT, "-", sys.executable, "-c", POLLS], check=True)
marks.finished()
