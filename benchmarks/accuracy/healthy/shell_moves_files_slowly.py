"""A shell loop that does more than `sleep`."""

import subprocess

import marks

CASE = {"finished": 1}

subprocess.run(
    ["bash", "-c", "for i in $(seq 12); do mkdir d$i; touch d$i/f; sleep 1; done"], check=True
)
marks.finished()
