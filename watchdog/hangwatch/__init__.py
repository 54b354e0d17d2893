"""A hang detector and process watchdog for Linux CI runners.

PYTEST_DONT_REWRITE, or pytest warns whenever a program imports this package before it.
"""

from hangwatch import isolation

if isolation.is_own_program():
    isolation.isolate()

from hangwatch.injob.heartbeat import beat
from hangwatch.injob.sections import section

__all__ = ["beat", "section"]

TYPE_CHECKING = False  # importing typing would cost more than all of this package
if TYPE_CHECKING:
    from hangwatch import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name == "torch":
            import hangwatch.torch

            return hangwatch.torch
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
