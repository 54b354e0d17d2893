"""Two processes take two multiprocessing locks in opposite orders."""

import multiprocessing
import time

import marks

CASE = {"causes": ["deadlock"]}

a, b = multiprocessing.Lock(), multiprocessing.Lock()


def go(x, y):
    with x:
        time.sleep(0.5)
        marks.culprit()
        with y:
            pass


ps = [multiprocessing.Process(target=go, args=p) for p in ((a, b), (b, a))]
for p in ps:
    p.start()
marks.waiter()
for p in ps:
    p.join()
