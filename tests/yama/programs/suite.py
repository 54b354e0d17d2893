"""One test has the command in JOB as its grandchild, and the others must run whatever that does."""

import os
import subprocess


def test_job():
    subprocess.run(["sh", "-c", os.environ["JOB"] + "; exit $?"], check=True)


def test_next():
    pass


def test_last():
    pass
