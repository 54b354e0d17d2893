import pytest

from tests.injob.jobs import Jobs


@pytest.fixture
def jobs(tmp_path):
    started = Jobs(tmp_path)
    yield started
    started.end()
