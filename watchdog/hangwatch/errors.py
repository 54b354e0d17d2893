"""The error that users see as one line."""


class HangwatchError(Exception):
    """A failure whose message names its cause and, where there is one, the remedy."""
