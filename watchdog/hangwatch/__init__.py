"""A hang detector and process watchdog for Linux CI runners.

PYTEST_DONT_REWRITE, or pytest warns whenever a program imports this package before it.
"""

from hangwatch.injob.heartbeat import beat, section

__all__ = ["beat", "section"]


def __getattr__(name: str) -> object:
    if name == "torch":
        from importlib import import_module

        return import_module("hangwatch.torch")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
