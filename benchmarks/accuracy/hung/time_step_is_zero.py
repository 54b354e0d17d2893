"""A solver's step has been cut to zero. It still computes in native code and counts its steps."""

import zlib

import marks

CASE = {"causes": ["livelock"]}


def solve(cells):
    now, end, step, steps = 0.0, 1.0, 0.25, 0
    while now < end:
        cells = zlib.decompress(zlib.compress(cells))
        step = min(step, 0.5 - now)
        now += step
        steps += 1
        if steps % 500 == 0:
            print(f"step {steps}, t={now}", flush=True)


marks.culprit()
solve(bytes(1 << 18))
