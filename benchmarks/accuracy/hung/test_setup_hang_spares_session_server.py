"""A fixture blocks after a session fixture has started a server that later tests need."""

import subprocess
import threading

import marks
import pytest

CASE = {
    "command": "python -m pytest -q {file}",
    "causes": ["no-progress"],
    "test": "test_a",
    "finished": 2,
}


@pytest.fixture(scope="session")
def server():
    p = subprocess.Popen(["sleep", "1000"])
    yield p
    p.kill()


@pytest.fixture
def stuck(server):
    marks.culprit()
    threading.Event().wait()


def test_a(stuck):
    pass


@pytest.mark.parametrize("n", [1, 2])
def test_b(server, n):
    assert server.poll() is None
    marks.finished()
