import contextlib

import pytest

from tests.agent.machine import Machine, has_namespaces


@pytest.fixture
def machine(sandbox):
    with contextlib.closing(Machine(sandbox, namespace=has_namespaces())) as made:
        yield made
