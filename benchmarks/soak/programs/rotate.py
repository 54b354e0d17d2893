"""A pytest plugin that begins a suite at a random test, so that short runs cover all of it."""

import os
import random


def pytest_collection_modifyitems(items):
    if items:
        first = random.Random(os.environ["SOAK_SEED"]).randrange(len(items))
        items[:] = items[first:] + items[:first]
