"""The worker that was to build has failed, and another waits for it (wader/postfix-relay#259)."""

import os
import time

import marks
import pytest

CASE = {
    "command": "pytest -n 2 {file}",
    "causes": ["no-progress"],
    "mentions": "image.done",
    "test": "test_uses_image",
}


@pytest.fixture
def image():
    marks.culprit()
    while not os.path.isfile("image.done"):
        time.sleep(0.2)


def test_builds_image():
    raise RuntimeError("the base image cannot be pulled")


def test_uses_image(image):
    pass
