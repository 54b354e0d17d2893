"""A shell loop starts one `sleep` after another."""

import subprocess

import marks

CASE = {"causes": ["no-progress"], "mentions": "sh"}

marks.waiter()
subprocess.run("until [ -e ready ]; do sleep 0.3; done", shell=True, check=True)
