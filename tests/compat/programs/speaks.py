"""A test that fills its channel, and then waits for the file `go`."""

import os
import time
from pathlib import Path

import pytest

import hangwatch


@pytest.mark.hangwatch(stall_timeout=600, timeout="30m")
def test_speaks():
    if os.environ.get("WITH_RECORDER"):
        hangwatch.torch.enable()
    for _ in range(3):
        hangwatch.beat()
    with hangwatch.section("epoch"), hangwatch.section("checkpoint", timeout=900):
        Path("speaking").write_text(str(os.getpid()))
        while not Path("go").exists():
            time.sleep(0.02)
    hangwatch.beat()


def test_afterwards():
    pass
