"""`date` gives the same answer at every turn but for the time, and that is no retry."""

import subprocess

import marks

CASE = {"finished": 1}
SCRIPT = 'for part in $(seq 13); do echo "[$(date +%T)] uploaded part $part"; sleep 1; done'

subprocess.run(["bash", "-c", SCRIPT], check=True)
marks.finished()
