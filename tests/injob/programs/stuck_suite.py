"""Tests that get stuck in different places, and say when. Choose among them with -k."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import time
import unittest
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]


def announce(place):
    Path(os.environ.get("MARKS", "."), f"stuck-{place}").write_text(str(os.getpid()))


def hang(place):
    """Until interrupted, or released by a file."""
    release = Path(f"release-{place}")
    announce(place)
    while not release.exists():
        time.sleep(0.01)


@pytest.fixture
def resource():
    yield
    Path("torn-down").touch()


@pytest.fixture
def slow_start(request):
    request.addfinalizer(Path("torn-down").touch)
    if "setup" in request.node.name:
        hang("setup")


@pytest.fixture
def slow_end(resource):
    yield
    hang("teardown")


def test_before():
    pass


@pytest.mark.hangwatch(stall_timeout="5m", timeout=1800)
def test_call(resource):
    while True:
        with contextlib.suppress(Exception):
            hang("call")
            break


def test_setup(slow_start):
    pass


class TestClass:
    def test_teardown(self, slow_end):
        pass


def test_twice(slow_end):
    hang("call")


@pytest.mark.xfail(reason="a known fault")
def test_expected():
    hang("call")


def test_swallows():
    with contextlib.suppress(BaseException):
        hang("call")


def spin():
    """The only place where this loop handles a signal has no line number."""
    for number in itertools.chain(map(announce, ["call"]), itertools.count()):
        if number is not None:
            _last = number


def test_spins():
    spin()


def test_deaf():
    signal.signal(signal.SIGURG, signal.SIG_IGN)
    hang("call")


def test_child():
    code = "import os, pathlib; pathlib.Path('stuck-child').write_text(str(os.getpid())); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as child:
        assert child.wait() == 0


def test_first_try():
    if not Path("tried").exists():
        Path("tried").touch()
        hang("call")


def test_helper():
    if (pid := os.fork()) == 0:
        import hangwatch

        hangwatch.beat()
        hang("helper")
        os._exit(0)
    os.waitpid(pid, 0)


def test_nested(pytester):
    pytester.makepyfile("def test_inner(): pass")
    pytester.inline_run().assertoutcome(passed=1)
    hang("call")


class Legacy(unittest.TestCase):
    def test_legacy(self):
        spin()


def test_after(slow_start):
    pass
