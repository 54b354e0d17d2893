"""The parent joins before it drains the queue, so the child cannot flush (python/cpython#78321)."""

import multiprocessing

import marks

CASE = {"causes": ["deadlock"], "mentions": "pipe"}


def produce(results):
    results.put(bytes(1 << 20))
    marks.culprit()


if __name__ == "__main__":
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=produce, args=(results,))
    child.start()
    marks.culprit()
    child.join()
