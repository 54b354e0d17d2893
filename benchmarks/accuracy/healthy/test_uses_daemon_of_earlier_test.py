"""A test polls for the result of a daemon that a fixture started."""

import os
import subprocess
import sys
import time

import marks
import pytest

CASE = {"command": "python -m pytest -q {file}", "finished": 1}


SERVER = """
import os, time, marks
while not os.path.exists("ask"):
    time.sleep(0.1)
marks.compute(11)
open("answer", "w")
"""


@pytest.fixture(scope="session")
def daemon():
    subprocess.run(["sh", "-c", '"$0" -c "$1" &', sys.executable, SERVER], check=True)


def test_first(daemon):
    pass


def test_second(daemon):
    open("ask", "w").close()
    while not os.path.exists("answer"):
        time.sleep(0.2)
    marks.finished()
