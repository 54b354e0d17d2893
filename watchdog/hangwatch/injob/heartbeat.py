"""`hangwatch.beat`."""

from hangwatch.injob.layout import BEATS_WORD, GREETED_WORD
from hangwatch.injob.outlet import outlet

_BEATS_BETWEEN_CHECKS = 256


def beat() -> None:
    """Say that one step of work is done. Never blocks or raises."""
    words = outlet.words
    words[BEATS_WORD] = number = outlet.next_beat()
    if words[GREETED_WORD] or not number % _BEATS_BETWEEN_CHECKS:
        outlet.attend()
