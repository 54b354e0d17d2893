"""When a blocked thread will give up by itself."""

import math

from hangwatch.judge.records import ThreadHistory

# A timeout this short is one turn of a loop, whose own deadline cannot be read.
POLLING_SECONDS = 1.0


def own_deadline(thread: ThreadHistory, now: float) -> float | None:
    """On the job's clock: inf for never, and None if it is not known."""
    blocked = thread.sample.blocked
    if blocked is None or not blocked.timeout_known:
        return None
    if blocked.timeout is None:
        return math.inf
    start = max(thread.woke_at, thread.first_seen)
    ends = now + blocked.timeout if blocked.absolute else start + blocked.timeout
    return ends if ends - start > POLLING_SECONDS else None
