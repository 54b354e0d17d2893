"""The child that was killed belongs to an earlier round, and never had this round's queue."""

import multiprocessing
import threading

import marks

CASE = {"causes": ["no-progress"]}


def serve(results):
    results.put("ready")
    threading.Event().wait()


def never_start(results):
    marks.culprit()
    threading.Event().wait()


context = multiprocessing.get_context("fork")
old = context.Process(target=serve, args=(results := context.Queue(),))
old.start()
results.get()
marks.compute(3)
old.kill()
context.Process(target=never_start, args=(results := context.Queue(),)).start()
marks.waiter()
results.get()
