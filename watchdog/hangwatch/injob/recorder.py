"""Turns the Flight Recorder on for torch before 2.11, where its buffer holds nothing by default."""

import os
from collections.abc import Container, Iterable

_SIZE = "2000"
# torch before 2.8 knows only the first, and later ones warn if it is set.
_OLD_NAME, _NAME = "TORCH_NCCL_TRACE_BUFFER_SIZE", "TORCH_FR_BUFFER_SIZE"
_OLD_RELEASES = tuple(f"torch-2.{minor}." for minor in range(4, 8))


def _has_old_torch(folders: Iterable[str]) -> bool:
    for folder in folders:
        try:
            if found := [name for name in os.listdir(folder or ".") if name.startswith("torch-")]:
                return found[0].startswith(_OLD_RELEASES)
        except OSError:
            continue
    return False


def buffer_variable(already_set: Container[str], folders: Iterable[str]) -> dict[str, str]:
    """What to add to a job's environment. `folders` are where it would import torch from."""
    name = _OLD_NAME if _has_old_torch(folders) else _NAME
    return {} if name in already_set or _OLD_NAME in already_set else {name: _SIZE}
