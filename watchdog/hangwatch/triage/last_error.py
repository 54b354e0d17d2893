"""The last error that a dead process printed."""

from hangwatch.triage.catalogue import Tier
from hangwatch.triage.cleaning import windows
from hangwatch.triage.errors import Error, ErrorFinder
from hangwatch.triage.findings import LoggedError, join_build_errors


def last_error(data: bytes) -> str | None:
    """The last error in the tail of a standard error, as one line.

    What only follows from an earlier error, such as a destructor's failure, is passed over.
    """
    finder = ErrorFinder()
    errors = join_build_errors(
        LoggedError(event.meaning, event.message, None)
        for window in windows([data])
        for event in finder.find(window)
        if isinstance(event, Error)
    )
    telling = [error for error in errors if error.meaning.tier is not Tier.AFTERMATH] or errors
    return telling[-1].message if telling else None
