"""The parent polls for its results, and one of them has died with its worker."""

import multiprocessing
import os
import time

import marks

CASE = {"causes": ["lost-worker"], "within": 20}


def work(number):
    time.sleep(1.5)
    if number == 1:
        marks.dying_culprit()
        os._exit(9)


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        results = [pool.apply_async(work, (number,)) for number in range(4)]
        marks.waiter()
        while not all(result.ready() for result in results):
            print("waiting", flush=True)
            time.sleep(0.5)
