"""A trace shows that a loop changes, looks for, sends, receives or prints something new."""

import math
from collections import Counter
from collections.abc import Sequence

from hangwatch.judge.progress.activity import BULK_BYTES, Activity
from hangwatch.judge.progress.signs.reading import Seen
from hangwatch.observe.model import Trace

_DISTINCT = 3


class NewDeeds:
    """`vain_since` is set while the traces show only what was done before, and `refrain` is the
    line that keeps being printed. It `is_retrying` if some call or child keeps failing.

    A healthy loop may also look for a stop file, but only one that `is_turned_away` is known to
    wait. `new_line_at` is when a line last differed, if only in a number.
    """

    def __init__(self) -> None:
        self._seen = Seen()
        self._last_at: float | None = None
        self.vain_since: float | None = None
        self.is_retrying = False
        self.is_turned_away = False
        self.new_line_at = -math.inf
        self.refrain: str | None = None

    def _is_new(self, kind: str, digests: Sequence[int]) -> bool:
        """One trace alone shows novelty only by several deeds that all differ."""
        new = [self._seen.add((kind, digest)) for digest in digests]
        return any(new) if self._last_at is not None else all(new) and len(new) >= _DISTINCT

    def _fails_again(self, trace: Trace) -> bool:
        # A shell looks for a program along its path, and waits for children until none is left.
        found = {
            p.target.rpartition("/")[2] for p in trace.probes if p.succeeded and p.kind == "path"
        }
        failed = (p for p in trace.probes if not p.succeeded and p.kind != "child")
        failures = [(p.target, p.count) for p in failed if p.target.rpartition("/")[2] not in found]
        failures += [("child", trace.failed_children)] * bool(trace.failed_children)
        # A shell that runs a program for its answer, and is told the same each time.
        failures += [(str(answer), count) for answer, count in Counter(trace.piped).items()]
        again = [not self._seen.add(("failed", what)) or count > 1 for what, count in failures]
        return any(again)

    def _lines(self, trace: Trace, now: float) -> set[Activity]:
        found, counts = set(), Counter(line.wording for line in trace.lines)
        for line in trace.lines:
            is_known = not self._seen.add(("said", line.wording)) or counts[line.wording] > 1
            self.refrain = line.text if is_known and line.text else self.refrain
        for is_output, sign in ((True, Activity.PRINTED), (False, Activity.LOGGED)):
            lines = [line for line in trace.lines if line.is_output == is_output]
            is_new = self._is_new("line", [line.digest for line in lines])
            has_new_words = self._is_new("wording", [line.wording for line in lines])
            self.new_line_at = now if is_new else self.new_line_at
            # The number in a retry's line is only that of the try.
            if has_new_words or (is_new and not self.is_retrying):
                found.add(sign)
        return found

    def see(self, trace: Trace, now: float) -> set[Activity]:
        if not trace.calls:
            return set()
        self.is_retrying = self._fails_again(trace)
        is_stream = trace.streamed_bytes > 0 or (
            trace.socket_bytes > BULK_BYTES and not (trace.sent and trace.received)
        )
        signs = {
            Activity.CHANGED_FILES: self._is_new("changed", trace.changed),
            Activity.SOUGHT_FILES: self._is_new("visited", trace.visited) and bool(self._last_at),
            Activity.SENT: self._is_new("sent", trace.sent),
            Activity.STREAMED: is_stream,
            Activity.ANSWERED: self._is_new("received", trace.received) and bool(self._last_at),
        }
        found = {sign for sign, is_shown in signs.items() if is_shown} | self._lines(trace, now)
        is_refused = any(not p.succeeded and p.kind in ("address", "lock") for p in trace.probes)
        is_told_the_same = bool(trace.received) and Activity.ANSWERED not in found
        self.is_turned_away = is_refused or is_told_the_same or trace.failed_children > 0
        repeats = Counter(line.digest for line in trace.lines).most_common(1)
        is_telling = (
            self._last_at is not None or self.is_retrying or (repeats and repeats[0][1] > 1)
        )
        if found or not is_telling:
            self.vain_since = None
        elif self.vain_since is None:
            self.vain_since = self._last_at or now
        self._last_at = now
        return found
