"""A loop of one turn is run again and again with the same values, for work in native code."""

import hashlib
import itertools
import time

import marks

CASE = {"finished": 1}
DIGEST = hashlib.sha256()


def feed(size):
    while size > 0:
        DIGEST.update(bytes(1 << 20))
        DIGEST.update(bytes(1 << 20))
        size -= 1 << 21


END = time.monotonic() + 12
for _ in itertools.takewhile(END.__gt__, iter(time.monotonic, None)):
    feed(1 << 21)
marks.finished()
