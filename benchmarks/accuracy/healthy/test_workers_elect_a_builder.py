"""One worker builds, and the other polls for its marker file (wader/postfix-relay#361)."""

import os
import time

import marks
import pytest

CASE = {"command": "pytest -n 2 {file}", "finished": 2}


@pytest.fixture(scope="session")
def image():
    try:
        os.mkdir("elected")
    except FileExistsError:
        while not os.path.exists("image.done"):
            time.sleep(0.2)
    else:
        marks.compute(14)
        os.mkdir("image.done")


@pytest.mark.parametrize("n", range(2))
def test_runs(image, n):
    marks.finished()
