"""The loop spends most of its time waiting for its command, which always ends."""

import subprocess

import marks

CASE = {"causes": ["no-progress"]}

marks.culprit()
while subprocess.run(["sh", "-c", "sleep 0.3; test -e ready"], check=False).returncode:
    pass
