"""`hangwatch.section`."""

from __future__ import annotations

import os
from _thread import get_ident
from itertools import count

from hangwatch.injob import layout
from hangwatch.injob.outlet import outlet

TYPE_CHECKING = False  # importing typing would cost more than all of this package
if TYPE_CHECKING:
    from collections.abc import Callable
    from datetime import timedelta
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])


def timeout_seconds(timeout: object) -> float | None:
    """A section's or marker's timeout; ValueError if it is not a duration longer than 0."""
    if timeout is None:
        return None
    if hasattr(timeout, "total_seconds"):
        timeout = timeout.total_seconds()
    if isinstance(timeout, int | float) and not isinstance(timeout, bool):
        seconds = float(timeout)
    else:
        from hangwatch.durations import parse_duration

        seconds = parse_duration(timeout)
    if not 0 < seconds < float("inf"):
        raise ValueError(f"a timeout must be finite and longer than 0, not {timeout!r}")
    return seconds


class _OpenSections:
    """The sections of all threads, in the order of entry."""

    def __init__(self) -> None:
        self._serials = count(1)
        self._versions = count()
        self.clear()

    def clear(self) -> None:
        self._fields: dict[int, tuple[str, str, str]] = {}
        self._last_serial = 0

    def enter(self, name: str, timeout: str) -> int:
        self._last_serial = serial = next(self._serials)
        self._fields[serial] = (str(serial), name, timeout)
        self._publish()
        outlet.attend()
        return serial

    def leave(self, serial: int) -> None:
        if self._fields.pop(serial, None):
            self._publish()

    def _publish(self) -> None:
        self._version, published = next(self._versions), None
        # Go round again if another thread or a signal handler came between.
        while published != self._version:
            published = self._version
            shown = list(self._fields.copy().values())[: layout.MAX_SECTIONS]
            fields = [field for entry in shown for field in entry]
            outlet.publish(layout.SECTIONS_SLOT, str(self._last_serial), *fields)


_open_sections = _OpenSections()
if hasattr(os, "register_at_fork"):
    # A pool worker forked inside a section would never leave it.
    os.register_at_fork(after_in_child=_open_sections.clear)


class section:
    """A phase that may be quiet, and must end, within `timeout`: seconds, or text such as "15m".

    Use it in a `with` statement or as a decorator. Without a timeout it only names the phase.
    """

    def __init__(self, name: str, timeout: float | str | timedelta | None = None) -> None:
        if callable(name):
            raise TypeError('hangwatch.section needs a name: write @hangwatch.section("name")')
        self._name = layout.clip(str(name), layout.MAX_SECTION_NAME)
        self._timeout = timeout_seconds(timeout)
        self._serials: dict[int, list[int]] = {}

    def __enter__(self) -> None:
        serial = _open_sections.enter(self._name, str(self._timeout or ""))
        self._serials.setdefault(get_ident(), []).append(serial)

    def __exit__(self, *exception: object) -> None:
        # A generator may be finished by another thread than the one that started it.
        for serials in (self._serials.get(get_ident()), *self._serials.copy().values()):
            if serials:
                _open_sections.leave(serials.pop())
                return

    def __call__(self, function: Function) -> Function:
        from functools import wraps
        from inspect import iscoroutinefunction, isgeneratorfunction
        from typing import cast

        def call(*args: object, **kwargs: object) -> object:
            with section(self._name, self._timeout):
                return function(*args, **kwargs)

        def iterate(*args: object, **kwargs: object) -> Any:
            with section(self._name, self._timeout):
                return (yield from function(*args, **kwargs))

        async def wait(*args: object, **kwargs: object) -> object:
            with section(self._name, self._timeout):
                return await function(*args, **kwargs)

        wrapper: Callable[..., object] = call
        if iscoroutinefunction(function):
            wrapper = wait
        elif isgeneratorfunction(function):
            wrapper = iterate
        return cast("Function", wraps(function)(wrapper))
