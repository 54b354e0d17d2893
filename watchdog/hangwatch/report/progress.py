"""A progress bar for reading a long file."""

import contextlib
import os
import stat
import sys
from collections.abc import Callable, Iterator
from typing import BinaryIO

from hangwatch.text import printable, shorten


@contextlib.contextmanager
def reading_progress(name: str, stream: BinaryIO) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each size read. Draws only if standard error is a terminal."""
    if not sys.stderr.isatty() or stream.isatty():
        yield lambda size: None
        return
    from rich import progress
    from rich.console import Console

    status = os.fstat(stream.fileno())
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        total = status.st_size if stat.S_ISREG(status.st_mode) else None
        task = bar.add_task(shorten(printable(os.path.basename(name)), 30), total=total)
        yield lambda size: bar.advance(task, size)
