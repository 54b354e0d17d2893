"""Passes a signal on to the command that `run` started."""

import os


def forward(pid: int, number: int, *, to_group: bool) -> None:
    """`pid` is a child that we have not reaped, so it cannot have become anybody else's."""
    (os.killpg if to_group else os.kill)(pid, number)
