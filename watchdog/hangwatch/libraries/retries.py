"""Packages that retry a call, and keep their count of tries outside the loop that does so."""

from hangwatch.libraries.rules import Gauge, Library

LIBRARY = Library(
    gauges=(
        Gauge(r"/tenacity/(?:asyncio/)?\w+\.py:__(?:call|iter)__$", "retry_state.attempt_number", "self.stop.max_attempt_number"),
    ),
)  # fmt: skip
