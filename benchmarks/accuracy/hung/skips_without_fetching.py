"""A `continue` passes over the fetch, so the loop never reaches the calls that do its work."""

import zlib

import marks

CASE = {"causes": ["livelock"]}


def batches(source):
    batch = next(source)
    while batch is not None:
        if len(batch) < 2:
            continue
        yield zlib.compress(batch)
        batch = next(source, None)


marks.culprit()
list(batches(iter([b"ab", b"cd", b"e"])))
