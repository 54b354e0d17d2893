"""At exit a queue's feeder cannot flush what nobody will read. The script itself has ended."""

import multiprocessing
import threading

import marks

CASE = {"causes": ["exit-blocked"], "mentions": "flush"}


def report_failures(failed):
    failed.wait()


if __name__ == "__main__":
    threading.Thread(target=report_failures, args=[threading.Event()], daemon=True).start()
    tasks = multiprocessing.Queue()
    tasks.put(bytes(1_000_000))
    marks.culprit()
