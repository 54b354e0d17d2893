"""A thread has come to rest on a line where it has not been before."""

from hangwatch.judge.progress.activity import Activity
from hangwatch.judge.progress.signs.reading import Reading, Seen


class NewPlace:
    """`seen` may be shared, or each thread of a server would find the same lines anew.

    A polling loop is caught on its rarer lines only after many looks. So a thread that has been
    going round makes only a `SIDESTEP`, until the next look shows that it has not gone back.
    """

    def __init__(self, seen: Seen | None = None) -> None:
        self._seen = Seen() if seen is None else seen
        self._last: object = None
        self._is_circling = self._has_left = False

    def see(self, reading: Reading) -> set[Activity]:
        whole = tuple((level.file, level.line) for level in reading.levels)
        depth = max((at + 1 for at, level in enumerate(reading.levels) if level.user), default=0)
        is_first, has_stayed, self._last = self._last is None, whole == self._last, whole
        if not (reading.is_blocked or is_first):
            return set()
        # A library's frames come and go while it polls, so they count only once it stays in them.
        places = [whole[:depth], whole] if has_stayed or is_first else [whole[:depth]]
        is_new = any([self._seen.add(place) for place in places])  # noqa: C419 - all are added
        if is_first:
            return {Activity.FIRST_LOOK}
        has_left, self._has_left = self._has_left, is_new and self._is_circling
        if has_left and (is_new or has_stayed):
            is_new, self._is_circling, self._has_left = True, False, False
        elif not is_new:
            self._is_circling |= reading.has_run
        if not is_new:
            return set()
        return {Activity.SIDESTEP if self._has_left else Activity.NEW_PLACE}
