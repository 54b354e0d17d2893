"""One test of each outcome, and tests that look at their own process."""

import os
import signal
import threading
from pathlib import Path

import psutil
import pytest


@pytest.fixture
def broken():
    raise RuntimeError


def test_outcome_passed():
    pass


def test_outcome_failed():
    pytest.fail("on purpose")


def test_outcome_error(broken):
    pass


def test_outcome_skipped():
    pytest.skip()


@pytest.mark.xfail
def test_outcome_xfailed():
    pytest.fail("on purpose")


@pytest.mark.hangwatch(timeout=5)
def test_untouched():
    assert signal.getsignal(signal.SIGURG) is signal.SIG_DFL
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert threading.active_count() == 1
    assert "HANGWATCH_WATCHER" not in os.environ


def test_watched():
    watcher = psutil.Process(int(os.environ["HANGWATCH_WATCHER"]))
    assert "--for-pytest" in watcher.cmdline()
    assert watcher.ppid() not in (os.getpid(), os.getppid())
    assert os.path.exists(os.environ["HANGWATCH_LEDGER_FILE"])
    Path("watcher").write_text(str(watcher.pid))


@pytest.mark.hangwatch(60)
def test_marker_positional():
    pass


@pytest.mark.hangwatch(timout=60)
def test_marker_misspelt():
    pass


@pytest.mark.hangwatch(timeout="soon")
def test_marker_text():
    pass


@pytest.mark.hangwatch(stall_timeout=-1)
def test_marker_negative():
    pass
