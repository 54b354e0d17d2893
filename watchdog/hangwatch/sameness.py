"""Takes out of a job's text what differs each time that the same thing is said."""

import re

_TIMES = re.compile(
    rb"(?i)\d{1,4}[-/]\d\d[-/]\d{1,4}|\d{1,3}:\d\d(?::\d\d)?(?:[.,]\d{1,9})?"  # Dates and times.
    rb"|(?<![\d.])[12]\d{9}(?:\d{3}){0,3}(?:\.\d{1,9})?(?!\d)"  # Times since 1970.
    rb"|(?<![\d.])\d{1,12}(?:\.\d{1,20})? ?(?:[mun]?s|secs?|seconds?|m|mins?|minutes?|h)(?![a-z/])"
    rb"|\b0x[0-9a-f]{6,16}\b|\b[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\b"  # Addresses, ids.
)
_NUMBERS = re.compile(rb"[\d.]+")


def without_times(text: bytes) -> bytes:
    return _TIMES.sub(b"", text)


def without_numbers(text: bytes) -> bytes:
    return _NUMBERS.sub(b"", without_times(text))
