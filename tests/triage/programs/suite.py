"""A pytest suite with every outcome. With HANG set, two of its tests never end."""

import os
import time

import pytest


def check(loss):
    """Check a loss.

    Raises:
        ValueError: if it is only mentioned in a docstring.
    """
    try:
        assert loss < 1
    except KeyError:
        raise TypeError("only mentioned in the source") from None


@pytest.mark.parametrize("loss", [0, 2, 3])
def test_loss(loss):
    print("ERROR is only a word here")
    check(loss)


@pytest.mark.skip(reason="needs a GPU")
def test_skipped():
    pass


@pytest.mark.xfail(reason="known")
def test_known():
    raise OSError("expected")


class TestModel:
    @pytest.mark.parametrize("name", ["opt-350m", "with space [1m]", "z"])
    def test_load(self, name):
        print(f"loading {name}")
        if os.environ.get("HANG") and name != "opt-350m":
            time.sleep(600)
