"""One test of each common outcome, and then one that deadlocks."""

import threading

import pytest


def test_passes():
    pass


def test_fails():
    pytest.fail("as it should")


def test_is_skipped():
    pytest.skip("as it should be")


def test_deadlocks():
    print("taking the lock twice")
    lock = threading.Lock()
    with lock:
        lock.acquire()  # the culprit's line
