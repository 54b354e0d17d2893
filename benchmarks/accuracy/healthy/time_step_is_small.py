"""A solver computes in native code, and its step is so small that it seems to stand still."""

import time
import zlib

import marks

CASE = {"finished": 1}


def solve(cells):
    now, end, step, steps = 1.0, 1.0 + 1e-9, 1e-9 / 600, 0
    while now < end:
        cells = zlib.decompress(zlib.compress(cells))
        time.sleep(0.02)
        now += step
        steps += 1


solve(bytes(1 << 18))
marks.finished()
