"""The parent joins the worker that still beats; the other one is the culprit."""

import multiprocessing
import time

import marks

import hangwatch

CASE = {"causes": ["heartbeat-missed"], "options": "--heartbeat-timeout 3"}


def w(n):
    for i in range(1000):
        hangwatch.beat()
        time.sleep(0.2)
        if n == 1 and i == 5:
            marks.culprit()
            while True:
                pass


ps = [multiprocessing.Process(target=w, args=(n,)) for n in range(2)]
for p in ps:
    p.start()
for p in ps:
    p.join()
