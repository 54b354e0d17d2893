"""One worker prepares data under a lock while the other waits (pytest-dev/pytest-xdist#271)."""

import pathlib

import filelock
import marks
import pytest

CASE = {"command": "pytest -n 2 {file}", "finished": 2}


@pytest.fixture(scope="session")
def data():
    with filelock.FileLock("data.lock"):
        if not pathlib.Path("data").exists():
            marks.compute(14)
            pathlib.Path("data").touch()


@pytest.mark.parametrize("n", range(2))
def test_reads(data, n):
    marks.finished()
