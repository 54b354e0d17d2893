"""Why a Python process could not be read."""

from hangwatch.errors import HangwatchError


class Unreadable(HangwatchError):
    """Its message says why."""


class Exhausted(Unreadable):
    """The look's budget of reads is spent."""
