"""Turns the Flight Recorder on for torch before 2.11, where its buffer holds nothing by default."""

import os
import re
from collections.abc import Container, Iterable

_SIZE = "2000"
# torch before 2.8 knows only the first, and later ones warn if it is set.
_OLD_NAME, _NAME = "TORCH_NCCL_TRACE_BUFFER_SIZE", "TORCH_FR_BUFFER_SIZE"
_RENAMED_IN, _ON_FROM = (2, 8), (2, 11)
_RELEASE = re.compile(r"torch-(\d+)\.(\d+)")


def _torch_release(folders: Iterable[str]) -> tuple[int, ...] | None:
    for folder in folders:
        try:
            names = os.listdir(folder or ".")
        except OSError:
            continue
        if found := next(filter(None, map(_RELEASE.match, names)), None):
            return tuple(map(int, found.groups()))
    return None


def buffer_variable(already_set: Container[str], folders: Iterable[str]) -> dict[str, str]:
    """What to add to a job's environment. `folders` are where it would import torch from."""
    # A job may yet switch to an environment that has torch.
    release = _torch_release(folders) or _RENAMED_IN
    name = _OLD_NAME if release < _RENAMED_IN else _NAME
    is_sized = release >= _ON_FROM or name in already_set or _OLD_NAME in already_set
    return {} if is_sized else {name: _SIZE}
