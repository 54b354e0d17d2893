import pytest

from hangwatch.linux import sampler
from hangwatch.observe import samples


@pytest.fixture
def without_native_stacks(monkeypatch):
    """As where no thread's registers can be read."""
    monkeypatch.setattr(sampler, "as_it_lies", lambda _: b"")
    monkeypatch.setattr(samples, "run_tracing", lambda *_: b"")
