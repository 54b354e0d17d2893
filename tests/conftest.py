import contextlib

import pytest

from tests.support import Sandbox


@pytest.fixture
def sandbox(tmp_path):
    with contextlib.closing(Sandbox(tmp_path.resolve())) as box:
        yield box
