"""`@pytest.mark.hangwatch(stall_timeout=..., timeout=...)`."""

import pytest
from _pytest.nodes import Node

from hangwatch.injob.sections import timeout_seconds

_NAMES = ("stall_timeout", "timeout")


def read_marker(item: pytest.Item) -> dict[str, float | None]:
    """Each timeout from the closest marker that sets it; ValueError for a bad marker."""
    timeouts: dict[str, float | None] = {}
    if not _has_markers(item):
        return timeouts
    for marker in item.iter_markers("hangwatch"):
        if marker.args:
            raise ValueError(f"write stall_timeout=... or timeout=..., not {marker.args[0]!r}")
        for name, value in marker.kwargs.items():
            if name not in _NAMES:
                raise ValueError(f"unknown argument {name!r}; there are stall_timeout and timeout")
            try:
                timeouts.setdefault(name, timeout_seconds(value))
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
    return timeouts


def _has_markers(item: pytest.Item) -> bool:
    """Much quicker than iter_markers, for the many tests that have none of ours."""
    node: Node | None = item
    while node is not None:
        for marker in node.own_markers:
            if marker.name == "hangwatch":
                return True
        node = node.parent
    return False
