"""PyTorch's multi-process test harness, with one test that fails and one that runs out of time."""

import time

from torch.testing._internal import common_distributed
from torch.testing._internal.common_utils import run_tests

common_distributed.TIMEOUT_OVERRIDE["test_sleeps"] = 25


class Ranks(common_distributed.MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    def test_raises(self):
        if self.rank == 1:
            raise ValueError("the shard is empty")

    def test_sleeps(self):
        time.sleep(120 * self.rank)


if __name__ == "__main__":
    run_tests()
