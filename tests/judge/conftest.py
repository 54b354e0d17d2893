import pytest

from hangwatch.cpython import py_spy
from hangwatch.observe import samples


@pytest.fixture
def without_native_stacks(monkeypatch):
    """As where no tool of ours may trace the job."""
    monkeypatch.setattr(py_spy, "py_spy_path", lambda: None)
    monkeypatch.setattr(samples, "own_tool", lambda *_: ["/bin/false"])
