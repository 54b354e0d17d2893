"""PyTorch's tests of torch.distributed, which its wheel holds without a file that runs them."""

from torch.testing._internal.distributed import distributed_test


class TestGloo(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._spawn_processes()
