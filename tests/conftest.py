import compileall
import contextlib
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support import ROOT, Sandbox

# By default an example fails if it takes 200 ms, which on a busy machine any of them may.
settings.register_profile(
    "steady",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("steady")


def pytest_sessionstart(session):
    """Under PYTHONDONTWRITEBYTECODE, each of hundreds of watchers would compile the source anew."""
    if sys.dont_write_bytecode and not hasattr(session.config, "workerinput"):
        for folder in ("watchdog", "agent"):
            compileall.compile_dir(ROOT / folder, quiet=2)


@pytest.fixture
def sandbox(tmp_path):
    with contextlib.closing(Sandbox(tmp_path.resolve())) as box:
        yield box
