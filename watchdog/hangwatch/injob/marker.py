"""`@pytest.mark.hangwatch(stall_timeout=..., timeout=...)`."""

import pytest

from hangwatch.injob.heartbeat import timeout_seconds

_NAMES = ("stall_timeout", "timeout")


def read_marker(item: pytest.Item) -> dict[str, float | None]:
    """Each timeout from the closest marker that sets it; ValueError for a bad marker."""
    timeouts: dict[str, float | None] = {}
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
