"""One test waits for ever, and one passes."""

from marks import stay


def test_stuck():
    stay("test")


def test_other():
    pass
